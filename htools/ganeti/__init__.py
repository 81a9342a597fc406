"""All that speaks to Ganeti: its formats, its master, its commands, and ports of its own tools."""
