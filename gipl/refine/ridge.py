"""Kernel ridge regression on unit vectors, with its leave-one-image-out predictions in closed form."""

import torch
from torch import Tensor


def kernel(first: Tensor, second: Tensor, gamma: float) -> Tensor:
    """The Gaussian kernel."""
    return (gamma * (first @ second.T - 1)).exp()


def fit_ridge(
    vectors: Tensor, targets: Tensor, penalties: Tensor, images: Tensor, chosen: Tensor, gamma: float
) -> tuple[Tensor, Tensor]:
    """The coefficients of the `chosen` rows, and for every row what the fit would predict without that row's image.

    `penalties` is the ridge of each row, and `images` its image's number. With one image, only the row is left out.
    """
    basis = vectors[chosen]
    system = kernel(basis, basis, gamma) + penalties[chosen].diag()
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(system))
    coefficients = inverse @ targets[chosen]
    groups = images if len(images.unique()) > 1 else torch.arange(len(images))
    held_out = torch.empty_like(targets)
    for group in groups.unique():
        own, rows = groups[chosen] == group, groups == group
        without = coefficients - inverse[:, own] @ torch.linalg.solve(inverse[own][:, own], coefficients[own])
        held_out[rows] = kernel(vectors[rows], basis, gamma) @ without
    return coefficients, held_out
