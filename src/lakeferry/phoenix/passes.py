"""The two passes over a backlog: checking every row, and then writing those that win."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from lakeferry.copying.documents import write_document
from lakeferry.engines.contract import Engine
from lakeferry.errors import OperationError, Stopped, UnreachableError
from lakeferry.phoenix import steps
from lakeferry.phoenix.backlog import Backlog
from lakeferry.phoenix.catalog import PhoenixTable
from lakeferry.phoenix.duplicates import Duplicates
from lakeferry.phoenix.ledger import Ledger
from lakeferry.phoenix.mapping import Link
from lakeferry.phoenix.request import LoadRequest
from lakeferry.phoenix.steps import Check, Checked, Piece, Step, Write, Written
from lakeferry.runs.report import Rows
from lakeferry.runs.run import Run
from lakeferry.units import count

T = TypeVar("T")

# Bad rows that are named beyond those allowed.
NAMED_REJECTS = 20
SAMPLES = 24
SAMPLES_OF_A_PIECE = 8
LANES = 4
# Each holds a batch or two, and the keys of its section.
MOST_AT_ONCE = 4


class Queue(Generic[T]):
    """The engine's `Schedule`: steps in order, while `done` says to go on."""

    def __init__(self, work: Iterable[tuple[T, Step]], done: Callable[[T, Any], bool], at_once: int) -> None:
        self._work: Iterator[tuple[T, Step]] = iter(work)
        self._done, self._at_once = done, at_once
        self._under_way: dict[int, T] = {}

    def claim(self, worker: int) -> Step | None:
        if worker >= self._at_once or (following := next(self._work, None)) is None:
            return None
        self._under_way[id(following[1])] = following[0]
        return following[1]

    def note_repeat(self, unit: Step) -> None:
        """Rows that are written twice leave no trace."""

    def describe(self, unit: Step) -> str:
        return f"{type(unit).__name__.lower()} {unit.file.place}"

    def finish(self, unit: Step, result: Any) -> None:
        if not self._done(self._under_way.pop(id(unit)), result):
            self._work = iter(())


def run_steps(engine: Engine, work: Iterable[tuple[T, Step]], done: Callable[[T, Any], bool]) -> None:
    engine.run(steps.perform, Queue(work, done, MOST_AT_ONCE * engine.machines))


@dataclass
class _Entry:
    """`file` is a position in the backlog. The rest is known once the piece is checked."""

    file: int
    piece: Piece
    is_pending: bool
    rows: int = 0
    rejected: int = 0


class Passes:
    def __init__(
        self,
        request: LoadRequest,
        backlog: Backlog,
        links: Sequence[Link],
        run: Run,
        engine: Engine,
        scratch: Path,
    ) -> None:
        self._request, self._backlog, self._run, self._engine = request, backlog, run, engine
        self._scratch = scratch
        self._rows = run.report.rows = run.report.rows or Rows()
        self._duplicates = Duplicates(scratch)
        everything = request.replace and backlog.pending
        self._entries = [
            _Entry(at, Piece(backlog.files[at], number, tuple(links), request.time_zone), number not in done)
            for at in (range(len(backlog.files)) if everything else backlog.to_check())
            for done in [backlog.records[at].done]
            for number in range(steps.count_sections(backlog.files[at].file))
        ]

    def _winners(self, index: int) -> int:
        entry = self._entries[index]
        return entry.rows - entry.rejected - self._duplicates.counts[index]

    def check(self) -> bool:
        """Returns whether the load may go on."""
        request, rows = self._request, self._rows
        self._run.begin("checking rows")
        most = request.max_rejects + NAMED_REJECTS
        work = ((at, Check(it.piece, not request.unique_keys, most)) for at, it in enumerate(self._entries))
        run_steps(self._engine, work, self._checked)
        too_many = rows.rejected > request.max_rejects
        self._report_rejects(forgiven=not too_many)
        if too_many:
            way_out = "raise --max-rejects" if request.max_rejects else "set them aside with --max-rejects"
            found = count(rows.rejected, "bad row")
            self._run.fail(
                request.name, f"it has at least {found}, so nothing was written. Mend them, or {way_out}"
            )
        if self._run.has_failed:
            return False
        self._duplicates.resolve()
        for at in {entry.file for entry in self._entries if entry.piece.source.is_selected}:
            self._backlog.records[at].rejected = 0
        for index, entry in enumerate(self._entries):
            if entry.piece.source.is_selected:
                self._backlog.records[entry.file].rejected += entry.rejected
            if entry.is_pending and self._duplicates.counts[index]:
                rows.duplicate_keys += self._duplicates.counts[index]
                self._backlog.note_yield(entry.file, self._entries[self._duplicates.last_winner[index]].file)
        return True

    def _checked(self, index: int, result: Checked | OperationError) -> bool:
        entry, rows = self._entries[index], self._rows
        if isinstance(result, OperationError):
            return self._failed(entry, result)
        self._run.progress.rows += result.rows
        entry.rows, entry.rejected = result.rows, result.rejected
        self._duplicates.add(index, result.digests, result.places)
        if entry.is_pending:
            rows.read += result.rows
            rows.unparsed += result.unparsed
        if result.rejects and entry.piece.source.is_selected:
            rows.rejected += result.rejected
            rows.read += 0 if entry.is_pending else result.rejected
            (self._scratch / f"rejects-{index}").write_text(json.dumps(result.rejects))
        return rows.rejected <= self._request.max_rejects

    def _failed(self, entry: _Entry, error: Exception) -> bool:
        if isinstance(error, UnreachableError):
            raise error
        if not isinstance(error, Stopped):
            self._run.fail(str(entry.piece.source.file.place), str(error))
        return False

    def _report_rejects(self, *, forgiven: bool) -> None:
        with (self._scratch / "rejects").open("w+b") as lines:
            before = 0
            for index, entry in enumerate(self._entries):
                before *= entry.piece.number > 0
                spooled, file = self._scratch / f"rejects-{index}", str(entry.piece.source.file.place)
                for row, column, reason, values in (
                    json.loads(spooled.read_text()) if spooled.exists() else ()
                ):
                    number = before + row + 1
                    self._run.fail(f"{file}, row {number}, column {column}", reason, forgiven=forgiven)
                    facts = json.dumps({"file": file, "row": number, "column": column, "reason": reason})
                    lines.write(f'{facts[:-1]}, "values": {values}}}\n'.encode())
                before += entry.rows
            if self._request.rejects and not self._run.has_failed:
                write_document(self._request.rejects, lines, self._request.target_conf)

    @property
    def distinct_keys(self) -> int:
        """In all that was checked."""
        return sum(map(self._winners, range(len(self._entries))))

    def write(self, table: PhoenixTable, ledger: Ledger, *, is_new: bool) -> None:
        entries, backlog = self._entries, self._backlog
        pending = [index for index, entry in enumerate(entries) if entry.is_pending]
        filled = [index for index in pending if self._winners(index)]
        sampled = set(filled[:: -max(1, len(filled) // SAMPLES)])
        samples = min(SAMPLES_OF_A_PIECE, -(-SAMPLES // max(1, len(sampled))))
        self._run.begin("loading", rows=sum(map(self._winners, filled)))

        def step(index: int) -> Write:
            piece, rows, rejected = entries[index].piece, entries[index].rows, entries[index].rejected
            superseded, lanes = self._duplicates.superseded(index), min(LANES, self._engine.limits.workers)
            return Write(
                piece,
                table.endpoint,
                table.name,
                rows,
                rejected,
                superseded,
                is_new,
                lanes,
                samples * (index in sampled),
            )

        def written(index: int, result: Written) -> bool:
            entry = entries[index]
            self._rows.written += result.rows
            self._rows.emptied += result.emptied
            self._rows.sampled += result.sampled
            if result.error:
                return self._failed(entry, result.error)
            backlog.records[entry.file].done.append(entry.piece.number)
            ledger.save([(backlog.identities[entry.file], backlog.records[entry.file])])
            return True

        for index in set(pending) - set(filled):
            written(index, Written())
        run_steps(self._engine, ((index, step(index)) for index in filled), written)
