"""Ceilings on what nodes could take, which hold for every placement."""
