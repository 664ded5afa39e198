"""A machine with a PMU, on any host: QEMU emulates an Armv8 PMU, and Linux drives it."""
