"""Which images would teach the most if they were corrected."""

from collections.abc import Sequence

import numpy as np

from gipl.data.records import Images

CHOSEN_ONE_BY_ONE = 100  # the others follow in the order of their gains after those


def in_order_of_gain(found: Images, given: Sequence[int]) -> Images:
    """Images with many objects of the classes that have the fewest given boxes come first.

    What a class learns is taken to grow with the square root of its boxes. `given` has their number for each class.
    Each image's boxes count as given once it is chosen, so the next one shows other classes.
    """
    counts = np.array([np.bincount([box.label for box in image.boxes], minlength=len(given)) for image in found])
    have, left, order = np.array(given, float), list(range(len(found))), list[int]()
    while left:
        gains = np.sqrt(have + counts[left]).sum(axis=1)
        if len(order) == CHOSEN_ONE_BY_ONE:
            order += [left[at] for at in np.argsort(-gains, kind="stable")]
            break
        order.append(left.pop(int(gains.argmax())))
        have += counts[order[-1]]
    return tuple(found[at] for at in order)
