"""From the options that every command has to a running engine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Literal

from lakeferry.engines.contract import Engine, Limits, Result, Schedule, Task, Unit
from lakeferry.engines.local import MAX_PROCESSES, LocalEngine, usable_cores
from lakeferry.errors import UsageError
from lakeferry.runs.run import Run

EngineName = Literal["local"]

REMOTE_WORKERS = 16
MAX_WORKERS = 1000
MAX_TIMEOUT = 86400


@dataclass(frozen=True)
class EngineChoice:
    """Checked at once. The default number of workers has to wait until the stores are known."""

    name: str
    workers: int | None
    bandwidth: int | None
    timeout: float

    def __post_init__(self) -> None:
        if self.name != "local":
            raise UsageError(f"--engine takes local, not {self.name!r}")
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise UsageError(f"--workers must be from 1 to {MAX_WORKERS}, not {self.workers}")
        if not 0 < self.timeout <= MAX_TIMEOUT:
            raise UsageError(
                f"--timeout must be above zero and at most {MAX_TIMEOUT} seconds, not {self.timeout}"
            )

    @contextmanager
    def start(
        self, run: Run, *, remote: bool = True, usual_workers: int = REMOTE_WORKERS
    ) -> Iterator[Engine]:
        # Between local disks, threads beyond the cores only queue for the interpreter.
        usual = usual_workers if remote else min(usable_cores(), MAX_PROCESSES)
        with closing(LocalEngine(Limits(self.workers or usual, self.bandwidth), run)) as engine:
            yield engine


@dataclass(frozen=True)
class Borrowed(EngineChoice):
    """A job's engine, which all its steps share."""

    engine: Engine

    @classmethod
    def of(cls, engine: Engine, timeout: float) -> Borrowed:
        return cls("local", None, None, timeout, engine)

    @contextmanager
    def start(
        self, run: Run, *, remote: bool = True, usual_workers: int = REMOTE_WORKERS
    ) -> Iterator[Engine]:
        yield _Share(self.engine, run)


class _Share:
    def __init__(self, engine: Engine, step: Run) -> None:
        self._engine, self._step = engine, step
        self.limits, self.machines = engine.limits, engine.machines

    def expect(self, effort: float) -> None:
        self._engine.expect(effort)

    def run(self, task: Task[Unit, Result], schedule: Schedule[Unit, Result], run: Run | None = None) -> None:
        self._engine.run(task, schedule, self._step)
