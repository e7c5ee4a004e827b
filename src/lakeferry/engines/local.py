"""The engine for one machine: a crew in this process, and more processes when the work is worth them."""

from __future__ import annotations

import itertools
import os
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from lakeferry.engines.contract import Limits, Result, Schedule, Share, Tally, Task, Unit
from lakeferry.engines.crew import Assignment, Crew, Event, Finished, Halt, Lost, Order, Ready
from lakeferry.engines.limits import Backoff, divide
from lakeferry.errors import Stopped
from lakeferry.runs.report import Concurrency
from lakeferry.runs.run import Run

# Each process costs about 40 MiB.
MAX_PROCESSES = 4
# Seconds of interpreter time that repay starting another process.
EFFORT_PER_PROCESS = 1.0
TICK = 0.1


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Ticket(NamedTuple):
    replies: queue.SimpleQueue[Finished]
    worker: int
    start: float
    label: str


@dataclass
class _Post:
    """A crew, as the coordinator sees it."""

    order: Callable[[Order], None] = field(init=False)
    ready: bool = False
    share: Share | None = None
    tickets: dict[int, _Ticket] = field(default_factory=dict)


class LocalEngine:
    """Several threads may call `run` at once. They share the limits."""

    machines = 1

    def __init__(self, limits: Limits, run: Run) -> None:
        self.limits = limits
        self._run = run
        self._figures = run.report.concurrency = Concurrency(limits.workers, limits.workers)
        self._backoff = Backoff(limits.workers)
        self._free_workers: queue.PriorityQueue[int] = queue.PriorityQueue()
        for worker in range(limits.workers):
            self._free_workers.put(worker)
        self._tickets = itertools.count()
        self._lock = threading.RLock()
        self._closers: list[Callable[[], None]] = []
        self._closed = False
        here = _Post(ready=True)
        here.order = Crew(partial(self._hear, here)).order
        self._posts = [here]

    def close(self) -> None:
        self._closed = True
        self._halt()
        for close in self._closers:
            close()

    def expect(self, effort: float) -> None:
        wanted = min(MAX_PROCESSES, usable_cores(), self.limits.workers, int(effort / EFFORT_PER_PROCESS))
        with self._lock:
            while wanted > 1 and len(self._posts) <= wanted:
                from lakeferry.engines.process import ProcessCrew

                post = _Post()
                crew = ProcessCrew(partial(self._hear, post))
                post.order = crew.order
                self._closers.append(crew.close)
                self._posts.append(post)

    def run(self, task: Task[Unit, Result], schedule: Schedule[Unit, Result], run: Run | None = None) -> None:
        run = run or self._run
        replies: queue.SimpleQueue[Finished] = queue.SimpleQueue()
        under_way: dict[int, tuple[int, Unit]] = {}
        free = list(range(self.limits.workers))
        while True:
            try:
                free = [
                    worker
                    for worker in free
                    if not self._assign(task, schedule, worker, under_way, replies, run)
                ]
                if not under_way:
                    break
                finished = self._next_reply(replies)
                worker, unit = under_way.pop(finished.ticket)
                free.append(worker)
                if finished.error:
                    raise finished.error
                schedule.finish(unit, finished.result)
            except Stopped:
                pass
            except Exception as cause:
                # The other workers must finish cleaning up before the caller goes on.
                run.end_with(cause)
        run.check_stop()

    def _assign(
        self,
        task: Task[Unit, Result],
        schedule: Schedule[Unit, Result],
        worker: int,
        under_way: dict[int, tuple[int, Any]],
        replies: queue.SimpleQueue[Finished],
        run: Run,
    ) -> bool:
        if run.stop.is_set() or (unit := schedule.claim(worker)) is None:
            return False
        slot = self._free_worker(run)
        label = (f"{run.overseer.entry}: " if run.overseer else "") + schedule.describe(unit)
        with self._lock:
            ticket = next(self._tickets)
            # Workers in this process would hold up the coordinator, so they only fill in for the others.
            others = [post for post in self._posts[1:] if post.ready]
            post = min(others or self._posts[:1], key=lambda it: len(it.tickets))
            post.tickets[ticket] = _Ticket(replies, slot, self._run.timeline.now(), label)
            under_way[ticket] = worker, unit
            self._share_limits()
            post.order(Assignment(ticket, task, unit))
        return True

    def _free_worker(self, run: Run) -> int:
        while True:
            try:
                return self._free_workers.get(timeout=TICK)
            except queue.Empty:
                run.check_stop()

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

    def _hear(self, post: _Post, event: Event) -> None:
        with self._lock:
            if isinstance(event, Tally):
                self._count(event)
            elif isinstance(event, Finished):
                if ticket := post.tickets.pop(event.ticket, None):
                    self._run.timeline.add(ticket.worker, ticket.start, ticket.label)
                    self._free_workers.put(ticket.worker)
                    ticket.replies.put(event)
            elif isinstance(event, Ready):
                post.ready = True
            elif isinstance(event, Lost) and not self._closed:
                post.ready = False
                self._run.end_with(event.cause)
                for number in list(post.tickets):
                    self._hear(post, Finished(number, None, Stopped()))
            self._share_limits()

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
