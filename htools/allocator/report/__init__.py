"""The allocator's outcomes in plain words."""
