"""The kernel's perf events: their names, and counting them in groups."""
