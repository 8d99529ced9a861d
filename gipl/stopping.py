"""Signals that end a run. They become an exception, so that the run saves its progress and says what happened."""

import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# SLURM warns of a job's time limit with SIGUSR2, which Windows lacks.
STOPS = tuple(signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name))


class Stopped(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(f"It was stopped by {signal.Signals(number).name}.")
        self.number = number

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Stopped, (self.number,)


def set_handler(number: int, handler: Any) -> None:
    """Set a signal handler, unless this is not the main thread or a program that embeds Python has set its own."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is not None:
        signal.signal(number, handler)


@contextmanager
def keeping_handlers(numbers: Sequence[int] = STOPS) -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            set_handler(number, handler)


@contextmanager
def stopped_by(*numbers: int) -> Iterator[None]:
    """Raise `Stopped` at the first of these signals. Later signals must not interrupt the clean-up."""
    received, report = 0, sys.unraisablehook

    def stop(number: int, _: object) -> None:
        nonlocal received
        if not received:
            received = number
            raise Stopped(number)

    def repeat_if_lost(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised within a `__del__`, so the signal is sent again."""
        nonlocal received
        if isinstance(lost.exc_value, Stopped):
            received = 0
            threading.Timer(0.1, signal.raise_signal, [lost.exc_value.number]).start()
        else:
            report(lost)

    with keeping_handlers():
        sys.unraisablehook = repeat_if_lost
        for number in numbers:
            set_handler(number, stop)
        try:
            yield
        except Exception as error:
            if received:  # a library has wrapped it in an error of its own, as an interrupted import does
                raise Stopped(received) from error
            raise
        finally:
            sys.unraisablehook = report
