"""Pretrained weights and saved models: finding them, downloading them and reading their cards. It needs no torch."""
