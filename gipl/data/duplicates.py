"""Grouping the images that are copies or near-duplicates of one picture.

Two images are near-duplicates if their thumbnails agree everywhere, once a mirroring or quarter turn, a change of
exposure and a slight shift, zoom or rotation are allowed for. So a recompressed or resized copy is one, and the same
scene with a sizeable object moved is not. Each image is compared only with its nearest neighbours.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from gipl.data.fingerprints import SIDE, Fingerprint
from gipl.data.records import Image

ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9A-Za-z]+")  # the stem of each augmented copy of a photo
NEIGHBOURS = 8
RADIUS = 0.3  # within which the descriptors of near-duplicates lie
MIN_CORRELATION = 0.9
MAX_DIFFERENCE = 0.5  # of any one cell, in standard deviations of the thumbnail
MIN_CONTRAST = 1  # grey levels; a flatter image has nothing to be recognised by
BLUR = 0.7  # cells
BORDER = 2  # cells that are not compared, since a shift or a crop brings new content into them
MAX_PASSES = 4
BATCH = 512  # pairs


def duplicate_groups(
    fingerprints: Mapping[Path, Fingerprint], extra_features: Mapping[Path, np.ndarray] | None = None
) -> dict[Path, int]:
    """A number for each image. Two images share one if a chain of copies or near-duplicates joins them.

    With `extra_features`, two images are near-duplicates only if those vectors also lie within 1 of each other.
    """
    from scipy.cluster.hierarchy import DisjointSet

    fingerprints = dict(
        sorted(fingerprints.items(), key=lambda item: item[1].pixels)
    )  # so that names and order change nothing
    groups, first = DisjointSet(range(len(fingerprints))), dict[tuple[str, str], int]()
    for index, (path, one) in enumerate(fingerprints.items()):
        groups.merge(index, first.setdefault(("pixels", one.pixels), index))
        if copy := ROBOFLOW_COPY.fullmatch(path.stem):
            groups.merge(index, first.setdefault(("photo", copy[1]), index))

    extra = np.array([extra_features[path] if extra_features else () for path in fingerprints])
    thumbnails = np.array([one.thumbnail for one in fingerprints.values()]).reshape(-1, SIDE, SIDE)
    rows = [row for (kind, _), row in first.items() if kind == "pixels" and thumbnails[row].std() >= MIN_CONTRAST]
    # An image with many close copies has only those as neighbours, so each further pass keeps one image per group.
    for _ in range(MAX_PASSES):
        count = groups.n_subsets
        for row, other in _near_duplicates(thumbnails[rows], extra[rows]) if len(rows) > 1 else ():
            groups.merge(rows[row], rows[other])
        if groups.n_subsets == count:
            break
        rows = list({groups[row]: row for row in rows}.values())
    return {path: groups[index] for index, path in enumerate(fingerprints)}


def in_groups(images: Sequence[Image], group_of: Mapping[Path, int]) -> list[list[Path]]:
    """The groups, in the order of their first images. An image that cannot be decoded is a group of its own."""
    groups = defaultdict(list)
    for image in images:
        groups[group_of.get(image.path, image.path)].append(image.path)
    return list(groups.values())


def _near_duplicates(thumbnails: np.ndarray, extra_features: np.ndarray) -> Iterator[tuple[int, int]]:
    from scipy.spatial import KDTree

    points = np.concatenate([_descriptors(thumbnails[at : at + BATCH]) for at in range(0, len(thumbnails), BATCH)])
    points = np.hstack([points / RADIUS, extra_features])
    _, nearest = KDTree(points).query(points, NEIGHBOURS + 1, eps=2, distance_upper_bound=1)
    pairs = np.stack([np.arange(len(points)).repeat(NEIGHBOURS + 1), nearest.ravel()], axis=1)
    pairs = np.unique(np.sort(pairs[(pairs[:, 0] != pairs[:, 1]) & (pairs[:, 1] < len(points))]), axis=0)
    for start in range(0, len(pairs), BATCH):
        some = pairs[start : start + BATCH]
        yield from some[_differences(thumbnails[some[:, 0]], thumbnails[some[:, 1]]) <= MAX_DIFFERENCE].tolist()


def _standardised(thumbnails: np.ndarray) -> np.ndarray:
    """Blurred, so that a shift of under a cell changes them linearly, and with a mean of 0 and a deviation of 1."""
    from scipy.ndimage import gaussian_filter

    values = gaussian_filter(thumbnails.astype(np.float32), BLUR, axes=(1, 2))
    values -= values.mean(axis=(1, 2), keepdims=True)
    return values / values.std(axis=(1, 2), keepdims=True)


def _descriptors(thumbnails: np.ndarray) -> np.ndarray:
    """The strengths of the lowest spatial frequencies, which no mirroring or quarter turn changes."""
    from scipy.fft import dctn

    spectrum = np.abs(dctn(_standardised(thumbnails), axes=(1, 2), norm="ortho")[:, :5, :5]) / SIDE
    rows, columns = np.triu_indices(5)
    return (spectrum + spectrum.swapaxes(1, 2))[:, rows[1:], columns[1:]] / 2


def _differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair, the largest difference in any cell that is left after the best alignment."""
    first, second = _standardised(first), _standardised(second)
    views = [np.rot90(side, turns, (1, 2)) for side in (second, second[:, ::-1]) for turns in range(4)]
    correlations = np.stack([np.einsum("nyx,nyx->n", first, view) for view in views]) / SIDE**2
    differences = np.full(len(first), np.inf)
    for number, view in enumerate(views):
        if (close := (correlations.argmax(axis=0) == number) & (correlations[number] >= MIN_CORRELATION)).any():
            differences[close] = np.abs(_residuals(first[close], view[close])[:, BORDER:-BORDER, BORDER:-BORDER]).max(
                axis=(1, 2)
            )
    return differences


def _residuals(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """What a tone curve and a small affine motion do not explain of the difference: one step of Lucas-Kanade."""
    mean, (y, x) = (first + second) / 2, np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    motions = [slope * weight for slope in np.gradient(mean, axis=(1, 2)) for weight in (1, x, y)]
    regressors = np.stack([np.ones_like(mean), mean, mean**2, *motions], axis=1).reshape(len(mean), -1, SIDE**2)
    difference = (first - second).reshape(len(mean), -1, 1)
    weights = np.linalg.solve(regressors @ regressors.mT + 1e-3 * np.eye(regressors.shape[1]), regressors @ difference)
    return (difference - regressors.mT @ weights).reshape(first.shape)
