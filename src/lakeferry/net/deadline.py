"""Deadlines for calls that cannot be given a timeout or be interrupted.

The calling thread stays blocked. Another thread notices, and ends the run without it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from lakeferry.errors import UnreachableError

DEFAULT_TIMEOUT = 50.0

_calls: dict[int, tuple[float, Deadline]] = {}


class Deadline:
    """Wraps each blocking call to one server."""

    def __init__(self, address: str, seconds: float) -> None:
        self.address = address
        self.seconds = seconds

    def __enter__(self) -> None:
        _calls[threading.get_ident()] = (time.monotonic(), self)

    def __exit__(self, *_: object) -> None:
        _calls.pop(threading.get_ident(), None)

    def is_overdue(self, started: float, now: float) -> bool:
        return now - started > self.seconds


class LongCall(Deadline):
    """May rightly take longer, for as long as the server answers `greet`, which uses another connection."""

    def __init__(self, address: str, seconds: float, greet: Callable[[], object]) -> None:
        super().__init__(address, seconds)
        self._greet = greet
        self._greeted = self._heard = 0.0

    def is_overdue(self, started: float, now: float) -> bool:
        if now - max(started, self._greeted) > self.seconds / 4:
            self._greeted = now
            threading.Thread(target=self._listen, daemon=True).start()
        return super().is_overdue(max(started, self._heard), now)

    def _listen(self) -> None:
        with suppress(Exception):
            self._greet()
            self._heard = time.monotonic()


def no_answer(address: str, seconds: float) -> UnreachableError:
    return UnreachableError(
        f"{address} gave no answer for {seconds:g} s. Check that it is up, or allow longer with --timeout"
    )


def overdue_call(since: float) -> UnreachableError | None:
    """Calls from before `since` were abandoned by an earlier run in this process."""
    now = time.monotonic()
    for started, deadline in list(_calls.values()):
        if since <= started and deadline.is_overdue(started, now):
            return no_answer(deadline.address, deadline.seconds)
    return None
