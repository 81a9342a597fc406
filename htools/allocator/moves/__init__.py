"""Moving instances that exist: relocation, evacuation and change of group."""
