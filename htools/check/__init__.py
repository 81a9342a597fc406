"""What is wrong with a cluster as it stands."""
