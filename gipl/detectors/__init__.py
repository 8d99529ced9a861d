"""The detectors, each a LightningModule behind `base.Detector`."""
