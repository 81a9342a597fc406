"""Placement rules that tags set: required node tags, limits on replicas, resources and placement sets."""
