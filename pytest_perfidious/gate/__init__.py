"""From counts to verdicts: plain data in, plain data out, on any operating system."""
