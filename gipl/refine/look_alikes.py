"""Discounting the proposals that the detector takes for objects, but that are not the kind that was labelled."""

import torch
from torch import Tensor

from gipl.config.refine import RefinerSettings


def resemblance(
    vectors: Tensor, targets: Tensor, is_given: Tensor, photos: Tensor, settings: RefinerSettings
) -> Tensor:
    """A factor from 0 to 1 for each of the N x classes soft labels in `targets`.

    If a class's unlabelled proposals are objects of that class, they resemble its given boxes as much as those resemble
    each other, and every factor is 1. The further they fall short, the more the unlike ones are discounted. That
    happens when white blood cells are labelled and the detector proposes the red ones too.
    """
    given, unlabelled = targets * is_given[:, None], targets * ~is_given[:, None]
    similarity, is_held_out = _similarity(vectors, given, photos)
    of_unlabelled = (unlabelled * similarity).sum(dim=0) / unlabelled.sum(dim=0).clamp(min=1e-6)
    compared = given * is_held_out
    of_given = ((compared * similarity).sum(dim=0) + settings.prior_similarity) / (compared.sum(dim=0) + 1)
    slope = settings.look_alike_weight * (of_given - of_unlabelled).clamp(min=0)
    return torch.where(is_given[:, None], 1, (slope * (similarity - of_given).clamp(max=0)).exp())


def _similarity(vectors: Tensor, given: Tensor, photos: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's mean cosine to each class's given boxes, and whether those of its own photo could be left out."""
    sums, counts = vectors @ (given.T @ vectors).T, given.sum(dim=0)
    similarity, is_held_out = sums / counts.clamp(min=1), torch.zeros_like(given, dtype=torch.bool)
    for photo in photos.unique():
        rows = photos == photo
        own, others = vectors[rows] @ (given[rows].T @ vectors[rows]).T, counts - given[rows].sum(dim=0)
        similarity[rows] = torch.where(others > 0, (sums[rows] - own) / others.clamp(min=1), similarity[rows])
        is_held_out[rows] = others > 0
    return similarity, is_held_out
