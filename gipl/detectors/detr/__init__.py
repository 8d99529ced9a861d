"""DETR and its relatives in transformers, through one adapter."""

from gipl.detectors.detr.detector import Detr

__all__ = ["Detr"]
