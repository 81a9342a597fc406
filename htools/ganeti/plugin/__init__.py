"""Installing `hail` as a master's allocator, and checking that installation."""
