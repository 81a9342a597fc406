"""The commands that plan moves."""
