"""What can be counted, and how. Nothing here knows of pytest."""
