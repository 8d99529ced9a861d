# A second stage re-scores, reclassifies and tightens the detector's boxes. The hyperparameters are in config.yaml.
name: auto
