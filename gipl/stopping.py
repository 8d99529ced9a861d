"""Signals that end a run. They become an exception, so that the run saves its progress and says what happened."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

# SLURM warns of a job's time limit with SIGUSR2, which Windows lacks.
STOPS = tuple(signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name))


class Stopped(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(f"It was stopped by {signal.Signals(number).name}.")
        self.number = number


@contextmanager
def stopped_by(*numbers: int) -> Iterator[None]:
    """Raise `Stopped` at the first of these signals. Later ones must not cut the tidying up short."""
    heard = 0

    def stop(number: int, _: object) -> None:
        nonlocal heard
        if not heard:
            heard = number
            raise Stopped(number)

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    except Exception as error:
        if heard:  # a library has wrapped it in an error of its own, as an interrupted import does
            raise Stopped(heard) from error
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
