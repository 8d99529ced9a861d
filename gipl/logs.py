"""Routing libraries' logs and warnings into a run's log file, and putting logging back afterwards."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gipl.terminal import log

LIBRARY_LOGGERS = (
    "py.warnings",
    "pytorch_lightning",
    "lightning_fabric",
    "transformers",
    "huggingface_hub",
    "timm",
    "diffusers",
)


def quiet_libraries() -> None:
    """Send libraries' warnings to the log alone. They add their own handlers on import, so call this after it."""
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # these bypass logging
    logging.captureWarnings(True)
    if not logging.root.handlers:  # or a library's call of logging.warning would add one that prints
        logging.root.addHandler(logging.NullHandler())
    for name in LIBRARY_LOGGERS:
        logger = logging.getLogger(name)
        logger.handlers = [logging.NullHandler()]
        logger.propagate = True
        logger.setLevel(logging.WARNING)


@contextmanager
def keeping_logging() -> Iterator[None]:
    """Afterwards, undo what `quiet_libraries` and Hydra have done to logging."""
    loggers = [logging.root, *map(logging.getLogger, LIBRARY_LOGGERS)]
    before = [(logger.handlers[:], logger.level, logger.propagate) for logger in loggers]
    show_warning = warnings.showwarning
    try:
        yield
    finally:
        if warnings.showwarning is not show_warning:
            logging.captureWarnings(False)
        for logger, (handlers, level, propagate) in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
            logger.setLevel(level)


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk, the run's next file fails with one message, and each line need not print a traceback."""


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    for logger in (log, logging.root):
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in (log, logging.root):
            logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
