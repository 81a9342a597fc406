"""scontrol's syntax: `Key=Value` words, host lists, times and durations."""
