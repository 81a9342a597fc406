"""The transition graph: which actions run, and in which order."""
