"""Samples counters while code runs, for its timeline. Nothing here knows of pytest."""
