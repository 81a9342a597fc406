"""The speed targets, measured. Run them all with `make bench`."""
