"""Loading a detector, and running it on images."""
