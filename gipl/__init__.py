"""Adapt an object detector to a new domain from a few boxes."""
