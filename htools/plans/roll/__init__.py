"""Rolling reboots, in waves of nodes."""
