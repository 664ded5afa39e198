"""The measuring process: a pinned pytest that runs each test alone and counts it."""
