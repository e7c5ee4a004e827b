"""One table's line in the report, and its share of the totals."""

from __future__ import annotations

from lakeferry.hive.replicating.cargo import Cargo
from lakeferry.runs.report import Partitions, Planned, TableReport
from lakeferry.runs.run import Run


class Outcome:
    def __init__(self, name: str, target: str, run: Run) -> None:
        self.name = name
        self._run = run
        self.line = TableReport(name, "running", target)
        self.refused = False
        run.report.tables = run.report.tables or []
        run.report.tables.append(self.line)

    @property
    def has_failed(self) -> bool:
        return self.line.status == "failed"

    def fail(self, reason: str | None, part: str = "") -> None:
        """Without a reason if the run has been told already."""
        self.line.status = "failed"
        self._run.mark_incomplete()
        if reason:
            self._run.fail(f"{self.name}/{part}" if part else self.name, reason)

    def count(self, cargo: Cargo, partition: str | None = None) -> None:
        """For what has been published."""
        report, listed = self._run.report, cargo.contents.files if cargo.contents else 0
        assert report.files is not None
        report.files.listed += listed
        report.files.skipped += listed - cargo.files_sent
        if report.dry_run:
            plan = report.plan = report.plan or Planned()
            plan.copy += cargo.files_sent
            plan.bytes += cargo.bytes_sent
            plan.skip += listed - cargo.files_sent
            plan.delete += cargo.files_removed
        else:
            report.files.copied += cargo.files_sent
            report.files.deleted += cargo.files_removed
        self.line.files += cargo.files_sent
        self.line.bytes += cargo.bytes_sent
        if partition:
            self._count_partitions(partition, 1)

    def count_dropped(self, partitions: int) -> None:
        self._count_partitions("dropped", partitions)

    def _count_partitions(self, kind: str, number: int) -> None:
        report = self._run.report
        report.partitions = report.partitions or Partitions()
        for counts in (self.line.partitions, report.partitions):
            setattr(counts, kind, getattr(counts, kind) + number)

    def end(self, action: str) -> None:
        self.line.action = action
        if not self.has_failed:
            self.line.status = "succeeded"
