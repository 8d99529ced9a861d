"""What the detectors share: losses, captions, checkpoint reading, the feature cache and CPU kernels."""
