"""Where instances go, and in which role."""
