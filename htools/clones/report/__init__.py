"""A clone plan, for people and for programs."""
