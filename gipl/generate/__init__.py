"""The generative branch: making new training images from the support images, and labelling them."""
