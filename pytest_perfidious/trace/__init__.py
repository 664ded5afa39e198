"""Timelines, and the trace files that hold them."""
