"""The workers of one process. They know the coordinator only through messages."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from lakeferry.engines.contract import Share, Tally, Task
from lakeferry.engines.shift import Shift

TALLY_EVERY = 0.1


class Assignment(NamedTuple):
    ticket: int
    task: Task[Any, Any]
    unit: Any
    attempt: int = 1


class Halt(NamedTuple):
    pass


class Finished(NamedTuple):
    ticket: int
    result: Any
    error: BaseException | None


class Ready(NamedTuple):
    pass


class Lost(NamedTuple):
    """The crew can no longer be counted on to answer."""

    cause: Exception


Order = Assignment | Share | Halt
Event = Finished | Tally | Ready | Lost


class Crew:
    def __init__(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell
        self._shift = Shift(threading.Event(), 0)
        threading.Thread(target=self._keep_tally, daemon=True).start()

    def order(self, order: Order) -> None:
        if isinstance(order, Assignment):
            # A daemon thread, unlike one of a pool, lets the process end while a call is frozen.
            threading.Thread(target=self._work, args=order, daemon=True).start()
        elif isinstance(order, Halt):
            self._shift.stop.set()
            self._shift.gate.resize(1 << 30)
        elif not self._shift.stop.is_set():
            self._shift.pacer.set_rate(order.bytes_per_second)
            self._shift.gate.resize(order.transfers)

    def _work(self, ticket: int, task: Task[Any, Any], unit: Any, attempt: int) -> None:
        try:
            finished = Finished(
                ticket, task(unit, self._shift.repeating() if attempt > 1 else self._shift), None
            )
        except BaseException as error:
            finished = Finished(ticket, None, error)
        self._send_tally()
        self._tell(finished)

    def _keep_tally(self) -> None:
        while not self._shift.stop.wait(TALLY_EVERY):
            self._send_tally()

    def _send_tally(self) -> None:
        tally = Tally(*self._shift.take_counts())
        if any(tally):
            self._tell(tally)
