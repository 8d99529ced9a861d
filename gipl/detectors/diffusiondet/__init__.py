"""DiffusionDet (Chen, Sun, Song and Luo, 2022): it refines random boxes into objects."""
