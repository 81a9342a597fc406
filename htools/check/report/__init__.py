"""Findings for people, as JSON, and for monitoring systems."""
