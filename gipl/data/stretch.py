"""Mapping 16-bit and floating-point pixels to 8 bits, so that outliers and no-data values cannot flatten the image."""

import math

import numpy as np

SAMPLE = 500_000  # pixels from which the range is measured
STRIP = 256  # rows that are converted at a time, to bound the memory
TAIL = 1  # percent of the values, at each end, that may be a patch of glare
FAR = 8  # times the span of the other values, beyond which such a patch is an outlier and not an object
# What sensors and GIS tools put where they have no reading, often without declaring it. Huge floats count too.
FILL_VALUES = (0, -999, -9999, -32767, -32768, 32767, 65535)
HUGE = 1e9

Range = tuple[float, float]


def stretch(pixels: np.ndarray, nodata: float | None = None) -> np.ndarray:
    """From height x width x bands of any number type to uint8. All bands share one scale, so colours keep their hue.

    The brightest ordinary value becomes 255, and the darkest 0. Outliers saturate, and no-data pixels are black.
    """
    step = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1] / SAMPLE))
    low, high = _ordinary_range(_as_floats(pixels[::step, ::step], nodata))
    if pixels.dtype == np.uint16 and pixels.shape[2] == 3 and high >= 2**15:
        low, high = 0, 2**16 - 1  # a colour photo that uses all 16 bits needs no stretch
    elif pixels.shape[2] == 3 and 0 < low < high / 2:
        low = 0  # subtracting a black level would change the colours, and they have contrast enough
    stretched = np.empty(pixels.shape, np.uint8)
    for top in range(0, len(pixels), STRIP):
        values = np.fmax(_as_floats(pixels[top : top + STRIP], nodata), low).clip(max=high)
        stretched[top : top + STRIP] = ((values - low) * (255 / ((high - low) or 1))).round()
    return stretched


def _as_floats(pixels: np.ndarray, nodata: float | None) -> np.ndarray:
    """A copy with NaN where there is no data."""
    values = pixels.astype(np.result_type(pixels.dtype, np.float32))
    if nodata is not None or pixels.dtype.kind == "f":
        values[np.isinf(values) | (values == nodata)] = np.nan
    return values


def _ordinary_range(sample: np.ndarray) -> Range:
    """The extremes of the values, without undeclared fill, hot pixels and small patches of glare."""
    is_fill = (np.isin(sample, FILL_VALUES) | (np.abs(sample) >= HUGE)).all(axis=2, keepdims=True)
    if is_fill.any():
        low, high = _range_without_outliers(np.where(is_fill, np.nan, sample))
        is_far = is_fill & (low < high) & ((sample < 2 * low - high) | (sample > 2 * high - low))
        if is_fill.mean() > 0.75:  # a few objects on black, which is then a real background
            is_far &= sample != 0
        sample = np.where(is_far, np.nan, sample)
    return _range_without_outliers(sample)


def _range_without_outliers(sample: np.ndarray) -> Range:
    values, smooth = (one[~np.isnan(one)] for one in (sample, _median_filtered(sample)))
    if not smooth.size:
        return (float(values.min()), float(values.max())) if values.size else (0, 0)
    low, high = np.percentile(smooth, [TAIL, 100 - TAIL], method="nearest").tolist()
    return _extremes_near(values, _extremes_near(smooth, (low, high), FAR), 0.5)


def _extremes_near(values: np.ndarray, core: Range, margin: float) -> Range:
    """The lowest and highest value within `margin` times the core's span of it. A flat core excludes nothing."""
    low, high = core
    if reach := margin * (high - low):
        values = values[(low - reach <= values) & (values <= high + reach)]
    return float(values.min()), float(values.max())


def _median_filtered(sample: np.ndarray) -> np.ndarray:
    """The median of each three neighbours, down and then across. It removes hot pixels, and dead rows and columns."""
    for _ in range(2):
        if len(sample) >= 3:
            before, own, after = sample[:-2], sample[1:-1], sample[2:]
            sample = np.maximum(np.minimum(before, own), np.minimum(np.maximum(before, own), after))
        sample = sample.swapaxes(0, 1)
    return sample
