"""The detectors. Each is a plain torch module behind `base.Detector`."""
