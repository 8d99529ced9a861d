"""The draws on which the method is developed. Their seeds are not the benchmark's, and no test image is read."""

from collections.abc import Iterator

HELD_OUT = {"cars": "rest", "nwpu": "val", "aquarium": "val", "bccd": "val"}
FIRST_SEED = 10
SEEDS = {1: 2, 5: 1}  # how many, by shots


def draws() -> Iterator[tuple[str, list[str]]]:
    """The dataset and the overrides of each."""
    for shots, seeds in SEEDS.items():
        for dataset, split in HELD_OUT.items():
            for seed in range(FIRST_SEED, FIRST_SEED + seeds):
                yield dataset, [f"dataset={dataset}", f"eval.split={split}", f"shots={shots}", f"seed={seed}"]
