"""One run of a command, from its first step to its final status."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from lakeferry.errors import LakeferryError, OperationError, RefusedError, Signalled, Stopped
from lakeferry.net.deadline import overdue_call
from lakeferry.runs.progress import Progress, Watcher
from lakeferry.runs.report import MAX_LISTED, Failure, Report, Status
from lakeferry.runs.state import state_folder

TICK = 0.1
# How long workers get to remove their unfinished files before a stopped run ends without them.
GRACE = 8.0


Recode = Callable[[Report, BaseException | None], None]


class Run:
    def __init__(self, command: str, watcher: Watcher | None = None, recode: Recode | None = None) -> None:
        """`recode` is for a command that has exit codes of its own."""
        self._recode = recode
        self._detached = False
        self.report = Report(
            f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}", command
        )
        self.watcher = watcher or Watcher()
        self.progress = Progress()
        self.stop = threading.Event()
        self.started = time.monotonic()
        self.has_changed_target = False
        self._errors = 0
        self._forgiven = 0
        self._incomplete = False
        self._ending: BaseException | None = None
        self._lock = threading.Lock()

    def begin(self, step: str, files: int = 0, size: int = 0, rows: int = 0) -> None:
        self.check_stop()
        self.progress = Progress(step, total_files=files, total_bytes=size, total_rows=rows)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def fail(self, subject: str, reason: str, *, forgiven: bool = False) -> None:
        """`forgiven` is for failures that the user asked us to put up with: they make the run partial."""
        with self._lock:
            self._forgiven += forgiven
            self._errors += not forgiven
            if len(self.report.failures) < MAX_LISTED:
                self.report.failures.append(Failure(subject, reason))
        self.watcher.failure(subject, reason)

    @property
    def has_failed(self) -> bool:
        return bool(self._errors or self._incomplete)

    @property
    def is_clean(self) -> bool:
        return not (self.has_failed or self._forgiven)

    def detach(self, words: Sequence[str], environment: Mapping[str, str]) -> None:
        """Leaves the work to `lakeferry WORDS`, in a process that outlives this one."""
        import subprocess

        log = state_folder("logs") / f"{self.report.run}.log"
        with log.open("wb") as output:
            subprocess.Popen(
                [sys.executable, "-P", "-m", "lakeferry", *words],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **environment},
                start_new_session=True,
            )
        self.warn(f"The run goes on in the background, and writes to {log}")
        self._detached = True

    def mark_incomplete(self) -> None:
        self._incomplete = True

    def warn(self, text: str) -> None:
        with self._lock:
            if len(self.report.warnings) < MAX_LISTED and text not in self.report.warnings[-100:]:
                self.report.warnings.append(text)

    def end_with(self, cause: BaseException) -> None:
        """Orders everything to stop. The first cause is the one that gets reported."""
        with self._lock:
            self._ending = self._ending or cause
        self.stop.set()

    def perform(self, work: Callable[[], None]) -> Report:
        """Does `work` in another thread, so that this one can always take Ctrl-C and give up on a frozen call.

        A run that is refused or interrupted raises, with the report attached.
        """
        finished = threading.Event()
        threading.Thread(target=self._work, args=(work, finished), daemon=True).start()
        stopped_at = None
        while True:
            try:
                if finished.wait(TICK):
                    break
                self.watcher.progress(self.progress)
                if frozen := overdue_call(self.started):
                    self.end_with(frozen)
            except (KeyboardInterrupt, Exception) as cause:
                self.end_with(cause)
            if self.stop.is_set():
                stopped_at = stopped_at or time.monotonic()
                if time.monotonic() - stopped_at > GRACE:
                    self.warn("A server did not answer in time. The next run removes any temporary files")
                    break
        return self.conclude()

    def _work(self, work: Callable[[], None], finished: threading.Event) -> None:
        try:
            work()
        except Stopped:
            pass
        except BaseException as cause:
            self.end_with(cause)
        finally:
            finished.set()

    def conclude(self) -> Report:
        report, cause = self.report, self._ending
        report.seconds = round(time.monotonic() - self.started, 3)
        if (omitted := self._errors + self._forgiven - len(report.failures)) > 0:
            report.warnings.append(f"{omitted:,} more failures are not listed")
        if cause is None:
            good: Status = "running" if self._detached else "partial" if self._forgiven else "succeeded"
            report.status, report.exit_code = ("failed", 1) if self.has_failed else (good, 0)
        elif isinstance(cause, KeyboardInterrupt):
            report.status = "interrupted"
            report.exit_code = 128 + (cause.number if isinstance(cause, Signalled) else signal.SIGINT)
        else:
            if isinstance(cause, OperationError) and not self.has_changed_target:
                cause = RefusedError(str(cause))
            report.status = "failed"
            report.exit_code = cause.exit_code if isinstance(cause, LakeferryError) else 1
            reason = str(cause) if isinstance(cause, LakeferryError) else f"bug: {cause!r}"
            report.failures.append(Failure(report.command, reason))
        for table in report.tables or ():
            if table.status == "running":
                table.status = "interrupted" if report.status == "interrupted" else "failed"
        if self._recode:
            self._recode(report, cause)
        if cause is None or isinstance(cause, OperationError):
            return report
        cause.report = report  # type: ignore[attr-defined]
        raise cause
