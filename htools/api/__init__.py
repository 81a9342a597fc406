"""The public API: the functions and results that `htools.__all__` names."""
