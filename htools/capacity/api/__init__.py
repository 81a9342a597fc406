"""The public functions of capacity planning, and their results."""
