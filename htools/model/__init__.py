"""The facts about a cluster, as frozen values."""
