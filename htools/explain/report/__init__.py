"""An explanation for people, and as JSON."""
