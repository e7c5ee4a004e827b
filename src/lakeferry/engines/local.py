"""The engine for one machine: a crew in this process, and more processes when the work is worth them."""

from __future__ import annotations

import itertools
import os
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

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


@dataclass
class _Post:
    """A crew, as the coordinator sees it."""

    order: Callable[[Order], None] = field(init=False)
    ready: bool = False
    share: Share | None = None
    replies: dict[int, queue.SimpleQueue[Finished]] = field(default_factory=dict)


class LocalEngine:
    """Several threads may call `run` at once. They share the limits."""

    machines = 1

    def __init__(self, limits: Limits, run: Run) -> None:
        self.limits = limits
        self._run = run
        self._figures = run.report.concurrency = Concurrency(limits.workers, limits.workers)
        self._backoff = Backoff(limits.workers)
        self._free_workers = threading.Semaphore(limits.workers)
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

    def run(self, task: Task[Unit, Result], schedule: Schedule[Unit, Result]) -> None:
        replies: queue.SimpleQueue[Finished] = queue.SimpleQueue()
        under_way: dict[int, tuple[int, Unit]] = {}
        free = list(range(self.limits.workers))
        while True:
            try:
                free = [
                    worker for worker in free if not self._assign(task, schedule, worker, under_way, replies)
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
                self._run.end_with(cause)
        self._run.check_stop()

    def _assign(
        self,
        task: Task[Unit, Result],
        schedule: Schedule[Unit, Result],
        worker: int,
        under_way: dict[int, tuple[int, Any]],
        replies: queue.SimpleQueue[Finished],
    ) -> bool:
        if self._run.stop.is_set() or (unit := schedule.claim(worker)) is None:
            return False
        while not self._free_workers.acquire(timeout=TICK):
            self._run.check_stop()
        with self._lock:
            ticket = next(self._tickets)
            # Workers in this process would hold up the coordinator, so they only fill in for the others.
            others = [post for post in self._posts[1:] if post.ready]
            post = min(others or self._posts[:1], key=lambda it: len(it.replies))
            post.replies[ticket] = replies
            under_way[ticket] = worker, unit
            self._share_limits()
            post.order(Assignment(ticket, task, unit))
        return True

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
                if (replies := post.replies.pop(event.ticket, None)) is not None:
                    self._free_workers.release()
                    replies.put(event)
            elif isinstance(event, Ready):
                post.ready = True
            elif isinstance(event, Lost) and not self._closed:
                post.ready = False
                self._run.end_with(event.cause)
                for ticket in list(post.replies):
                    self._hear(post, Finished(ticket, None, Stopped()))
            self._share_limits()

    def _count(self, tally: Tally) -> None:
        self._run.progress.bytes += tally.bytes
        self._run.progress.files += tally.files
        self._run.progress.rows += tally.rows
        self._figures.retries += tally.retries
        if tally.overloads:
            self._backoff.overloaded(sum(len(post.replies) for post in self._posts))
            self._figures.lowest = self._backoff.lowest
        elif tally.bytes > 0 or tally.files or tally.rows:
            self._backoff.progressed()

    def _share_limits(self) -> None:
        """Limits follow the work, so that an idle process does not sit on bandwidth."""
        busy = [len(post.replies) for post in self._posts]
        bandwidth = self.limits.bandwidth
        transfers = divide(self._backoff.allowed, busy)
        for post, allowed in zip(self._posts, transfers, strict=True):
            share = Share(allowed, bandwidth and bandwidth * allowed / self._backoff.allowed)
            if share != post.share:
                post.share = share
                post.order(share)
