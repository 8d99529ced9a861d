"""Keeping a call into gipl from changing the caller's process."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gipl.config.plugins import importable
from gipl.logs import keeping_logging
from gipl.stopping import keeping_handlers

OUR_VARIABLES = ("TORCH_CPP_LOG_LEVEL", "WANDB_ERROR_REPORTING", "WANDB_SILENT")  # which gipl sets if they are unset


@contextmanager
def isolated(import_from: Iterable[str | Path] = ()) -> Iterator[None]:
    """Afterwards, logging, signal handlers, `sys.path` and our environment variables are as they were."""
    unset = [name for name in OUR_VARIABLES if name not in os.environ]
    try:
        with keeping_logging(), keeping_handlers(), importable(import_from):
            yield
    finally:
        for name in unset:
            os.environ.pop(name, None)
