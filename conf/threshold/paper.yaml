# GiPL's Algorithm 1: a fixed threshold on the detector's score.
name: paper
_target_: gipl.pseudo.labellers.FixedThreshold
score: 0.6
