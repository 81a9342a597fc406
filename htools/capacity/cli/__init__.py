"""`htools capacity` and `htools place`."""
