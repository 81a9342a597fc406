"""A cluster's health, for monitoring systems."""
