"""Prediction over a split, and its scores."""
