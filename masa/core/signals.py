"""Stopping on Ctrl-C or SIGTERM, at a moment when the work can be saved."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

_SECONDS_OF_PATIENCE = 10


class Interrupts:
    """While it is entered on the main thread, SIGTERM is Ctrl-C. A handler that the program has set still runs."""

    def __init__(self) -> None:
        self._before: dict[int, Any] = {}
        self._holding = False
        self._waiting: tuple[int, float] | None = None

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._before[number] = signal.signal(number, self._received)
        return self

    def __exit__(self, *_: Any) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _received(self, number: int, frame: Any) -> None:
        if self._holding:
            self._waiting = self._waiting or (number, time.monotonic())
            # Somebody who asks again after a long wait would rather lose the work.
            if time.monotonic() < self._waiting[1] + _SECONDS_OF_PATIENCE:
                return
        self._waiting = None
        (self._before[number] if callable(self._before[number]) else signal.default_int_handler)(number, frame)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """A signal that arrives inside this block takes effect at its end."""
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
        if self._waiting:
            self._received(self._waiting[0], None)
