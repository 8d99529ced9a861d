"""Pseudo-labels: finding the objects that the support images show but their labels omit."""
