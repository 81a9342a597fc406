"""The commands, one to a file. All I/O, the clock and the exit codes are here."""
