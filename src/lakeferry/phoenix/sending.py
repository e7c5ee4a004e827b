"""Committing rows over several connections at once."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from lakeferry.engines.shift import Shift
from lakeferry.phoenix.avatica.connection import Connection, Endpoint, SqlError
from lakeferry.phoenix.upserts import Upserts

T = TypeVar("T")

COMMIT_ROWS = 5000
# Too many uncommitted rows, and too many uncommitted bytes.
_MUTATION_LIMITS = (729, 730, 733)


class Sender:
    """No two rows may have one key, since commits overtake each other. Each is one of the job's transfers."""

    def __init__(self, endpoint: Endpoint, lanes: int, shift: Shift) -> None:
        self.committed = 0
        self._endpoint, self._lanes, self._shift = endpoint, lanes, shift
        self._threads = ThreadPoolExecutor(lanes)
        self._under_way: deque[Future[None]] = deque()
        self._idle: list[Connection] = []
        self._most = COMMIT_ROWS
        self._lock = threading.Lock()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for connection in self._idle:
            connection.close()

    def send(self, upserts: Upserts) -> None:
        for start in range(0, len(upserts.rows), COMMIT_ROWS):
            self._under_way.append(
                self._threads.submit(self._commit, upserts.part(start, start + COMMIT_ROWS))
            )
            self.wait(leaving=2 * self._lanes)

    def wait(self, leaving: int = 0) -> None:
        while len(self._under_way) > leaving:
            self._under_way.popleft().result()

    def using(self, action: Callable[[Connection], T]) -> T:
        def attempt() -> T:
            with self._lock:
                connection = self._idle.pop() if self._idle else self._connect()
            try:
                return action(connection)
            finally:
                self._idle.append(connection)

        return self._shift.attempt(attempt)

    def _connect(self) -> Connection:
        return Connection(self._endpoint, auto_commit=False, was_up=True)

    def _commit(self, upserts: Upserts) -> None:
        done = 0
        while rows := len((part := upserts.part(done, done + self._most)).rows):
            self._shift.pace(part.rows.nbytes)
            try:
                self.using(lambda connection: connection.write(part.batches()))
            except SqlError as error:
                if error.code not in _MUTATION_LIMITS or rows == 1:
                    raise
                self._most = min(self._most, rows // 2)
                continue
            done += rows
            with self._lock:
                self.committed += rows
            self._shift.advance(rows=rows)
