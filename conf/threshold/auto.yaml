# Calibrated probabilities choose the pseudo boxes. The hyperparameters are in config.yaml.
name: auto
_target_: gipl.pseudo.labellers.Calibrated
