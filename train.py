"""`gipl train` from a checkout. Try `python train.py --help`."""

import sys

from gipl.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
