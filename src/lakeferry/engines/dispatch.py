"""What all engines share: handing units to crews, wherever those are, and holding them to the limits."""

from __future__ import annotations

import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lakeferry.engines.contract import Limits, Result, Schedule, Share, Tally, Task, Unit
from lakeferry.engines.crew import Assignment, Event, Finished, Halt, Lost, Order, Ready
from lakeferry.engines.limits import Backoff, divide
from lakeferry.errors import Stopped
from lakeferry.runs.report import Concurrency
from lakeferry.runs.run import Run

TICK = 0.1


@dataclass
class Ticket:
    """A unit that holds one of the job's workers."""

    assignment: Assignment
    replies: queue.SimpleQueue[Finished]
    worker: int
    label: str
    start: float = 0.0


@dataclass(eq=False)
class Post:
    """A crew, as the coordinator sees it. `order` never blocks."""

    order: Callable[[Order], None] = field(init=False)
    ready: bool = False
    share: Share | None = None
    tickets: dict[int, Ticket] = field(default_factory=dict)


class Dispatcher:
    """Several threads may call `run` at once. They share the limits."""

    machines = 1
    is_remote = False

    def __init__(self, limits: Limits, run: Run) -> None:
        self.limits = limits
        self._run = run
        self._figures = run.report.concurrency = Concurrency(limits.workers, limits.workers)
        self._backoff = Backoff(limits.workers)
        self._free_workers: queue.PriorityQueue[int] = queue.PriorityQueue()
        for worker in range(limits.workers):
            self._free_workers.put(worker)
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._closed = False
        self._posts: list[Post] = []
        self._unplaced: deque[Ticket] = deque()
        self._repeated: set[int] = set()

    def _choose_post(self) -> Post | None:
        """For the next unit. With None it waits."""
        raise NotImplementedError

    def _lose(self, post: Post, cause: Exception) -> None:
        """Each of its tickets must be finished, or placed anew."""
        raise NotImplementedError

    def admit(self, local_path: str) -> None:
        return

    def run(self, task: Task[Unit, Result], schedule: Schedule[Unit, Result], run: Run | None = None) -> None:
        run = run or self._run
        replies: queue.SimpleQueue[Finished] = queue.SimpleQueue()
        under_way: dict[int, tuple[int, Unit]] = {}
        free = list(range(self.limits.workers))

        def assign(worker: int) -> bool:
            if run.stop.is_set() or (unit := schedule.claim(worker)) is None:
                return False
            label = (f"{run.overseer.entry}: " if run.overseer else "") + schedule.describe(unit)
            under_way[self._issue(task, unit, replies, label, run)] = worker, unit
            return True

        while True:
            try:
                free = [worker for worker in free if not assign(worker)]
                if not under_way:
                    break
                finished = self._next_reply(replies)
                worker, unit = under_way.pop(finished.ticket)
                free.append(worker)
                if finished.ticket in self._repeated:
                    schedule.note_repeat(unit)
                if finished.error:
                    raise finished.error
                schedule.finish(unit, finished.result)
            except Stopped:
                pass
            except Exception as cause:
                # The other workers must finish cleaning up before the caller goes on.
                run.end_with(cause)
        run.check_stop()

    def _issue(
        self, task: Task[Any, Any], unit: Any, replies: queue.SimpleQueue[Finished], label: str, run: Run
    ) -> int:
        while True:
            try:
                worker = self._free_workers.get(timeout=TICK)
                break
            except queue.Empty:
                run.check_stop()
        with self._lock:
            number = next(self._numbers)
            self._unplaced.append(Ticket(Assignment(number, task, unit), replies, worker, label))
            self._place()
        return number

    def _place(self) -> None:
        placed = []
        while self._unplaced and not self._run.stop.is_set() and (post := self._choose_post()):
            ticket = self._unplaced.popleft()
            ticket.start = self._run.timeline.now()
            post.tickets[ticket.assignment.ticket] = ticket
            placed.append((post, ticket))
        self._share_limits()
        for post, ticket in placed:
            post.order(ticket.assignment)

    def _next_reply(self, replies: queue.SimpleQueue[Finished]) -> Finished:
        while True:
            if self._run.stop.is_set():
                self._halt()
            try:
                return replies.get(timeout=TICK)
            except queue.Empty:
                continue

    def _halt(self) -> None:
        with self._lock:
            for post in self._posts:
                post.order(Halt())
            while self._unplaced:
                self._abandon(self._unplaced.popleft(), Stopped())

    def _abandon(self, ticket: Ticket, cause: Exception) -> None:
        self._hand_back(ticket, Finished(ticket.assignment.ticket, None, cause))

    def _hand_back(self, ticket: Ticket, finished: Finished) -> None:
        self._free_workers.put(ticket.worker)
        ticket.replies.put(finished)

    def _hear(self, post: Post, event: Event) -> None:
        with self._lock:
            allowed = self._backoff.allowed
            if isinstance(event, Tally):
                self._count(event)
            elif isinstance(event, Finished):
                # Only the crew that holds a ticket can finish it, so no unit counts twice.
                if ticket := post.tickets.pop(event.ticket, None):
                    self._run.timeline.add(ticket.worker, ticket.start, ticket.label)
                    self._hand_back(ticket, event)
            elif isinstance(event, Ready):
                post.ready = True
            elif isinstance(event, Lost) and not self._closed:
                post.ready = False
                self._lose(post, event.cause)
            if not isinstance(event, Tally) or allowed != self._backoff.allowed:
                self._place()

    def _count(self, tally: Tally) -> None:
        for totals in (self._run.progress, self._run.timeline):
            totals.bytes += tally.bytes
            totals.files += tally.files
            totals.rows += tally.rows
        self._figures.retries += tally.retries
        if tally.overloads:
            self._backoff.overloaded(sum(len(post.tickets) for post in self._posts))
            self._figures.lowest = self._backoff.lowest
        elif tally.bytes > 0 or tally.files or tally.rows:
            self._backoff.progressed()

    def _share_limits(self) -> None:
        """Limits follow the work, so that an idle process does not sit on bandwidth."""
        busy = [len(post.tickets) for post in self._posts]
        bandwidth = self.limits.bandwidth
        transfers = divide(self._backoff.allowed, busy)
        for post, allowed in zip(self._posts, transfers, strict=True):
            share = Share(allowed, bandwidth and bandwidth * allowed / self._backoff.allowed)
            if share != post.share:
                post.share = share
                post.order(share)
