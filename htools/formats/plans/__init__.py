"""Plans of moves: what a user may ask of one, and how it is shown."""
