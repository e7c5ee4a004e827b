"""One load, from the listing to the count."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from contextlib import closing
from functools import cache

from lakeferry.copying.job import admit
from lakeferry.engines.contract import Engine
from lakeferry.errors import OperationError, RefusedError
from lakeferry.hive.model.types import Field
from lakeferry.phoenix import schema
from lakeferry.phoenix.audit import Audit
from lakeferry.phoenix.backlog import Backlog
from lakeferry.phoenix.catalog import PhoenixTable, Shape
from lakeferry.phoenix.ledger import Ledger, Record
from lakeferry.phoenix.mapping import Layout, lay_out
from lakeferry.phoenix.passes import Passes, run_steps
from lakeferry.phoenix.request import LoadRequest
from lakeferry.phoenix.source import Source, SourceFile
from lakeferry.phoenix.steps import Describe, count_sections
from lakeferry.phoenix.types import caveats
from lakeferry.runs.report import ColumnReport, Files, Planned, Rows, TableReport
from lakeferry.runs.run import Run
from lakeferry.runs.state import scratch_folder
from lakeferry.units import count

DELETED_ROWS_STAY = "Rows that are deleted in the source stay in Phoenix. --replace removes them"
LOADED_ROWS_ARE_TRUSTED = (
    "Rows of earlier loads were not checked again. If others change them in Phoenix, pass --reload"
)

# Is given the partitions that have been loaded before.
Lister = Callable[[Container[str]], Source]


def load(request: LoadRequest, list_source: Lister, run: Run, engine: Engine) -> None:
    target = f"{request.table} at {request.endpoint.origin}"
    with (
        closing(Ledger(target, request.name, read_only=request.dry_run)) as ledger,
        closing(PhoenixTable(request.endpoint, request.table, run)) as table,
    ):
        _Load(request, run, engine, ledger, table).perform(list_source)


class _Load:
    def __init__(
        self, request: LoadRequest, run: Run, engine: Engine, ledger: Ledger, table: PhoenixTable
    ) -> None:
        self._request, self._run, self._engine = request, run, engine
        self._ledger, self._table = ledger, table
        report = run.report
        self._files = report.files = Files()
        self._rows = report.rows = Rows()
        self._line = TableReport(request.name, "running", str(request.table), rows=self._rows)
        report.tables, report.notes = [self._line], [] if request.replace else [DELETED_ROWS_STAY]
        self._audit = Audit(request, run, ledger, table, self._rows)
        self._columns: dict[str, list[Field]] = {}
        # How often each column has been added. One that was dropped comes back empty.
        self._additions: dict[str, int] = {}
        # Whether a loaded file has changed, whose keys come again even if they are unique.
        self._rewrites = False

    def perform(self, list_source: Lister) -> None:
        request, run, ledger = self._request, self._run, self._ledger
        run.begin("listing")
        shape = self._table.shape()
        is_new = shape is None or self._table.is_empty()
        if is_new or (shape and shape.birth != ledger.fact("birth")):
            ledger.forget_all()
            known = {}
        else:
            known = ledger.records()
        source = list_source(() if request.replace else {record.partition for record in known.values()})
        admit((it.file.place for it in source.files), self._engine)
        layout = lay_out(self._fields(source), request.wishes, request.table, shape)
        self._show(layout, shape)
        self._count_additions(layout, shape if known else None)
        signature = self._signature(source, layout)
        contents = ledger.key(*signature, *(file.identity for file in source.files))
        # A replacement goes on from where it was, if it is still of the same files.
        started = ledger.fact("replacement") if known and not request.reload else None
        started = started if started and started["contents"] == contents else None
        if request.replace and shape and not (is_new or started):
            self._audit.check_replaceable(shape, source)
        backlog = self._backlog(source, {} if request.replace and not started else known, layout, signature)
        if request.dry_run:
            self._plan(backlog)
            return
        with scratch_folder() as scratch:
            passes = Passes(request, backlog, layout.links, run, self._engine, scratch)
            if not passes.check():
                return
            if request.replace and not (is_new or started or passes.distinct_keys):
                raise RefusedError(
                    "the source has no rows, so --replace would empty the table. If that is meant, use DELETE"
                )
            ledger.note("additions", self._additions)
            shape = self._define(layout, shape)
            since = started["since"] if request.replace and started else self._table.now()
            self._note_start(source, backlog, known, signature, shape)
            if request.replace and not started:
                ledger.note(
                    "replacement",
                    started := {"contents": contents, "since": since, "rows": passes.distinct_keys},
                )
            elif backlog.pending and not request.replace:
                ledger.note("replacement", None)
            self._write(passes, backlog, shape, since, is_new)
        if request.replace and started and started["rows"] is not None and not run.has_failed:
            self._audit.remove_older(started, is_new)
        self._audit.warn(
            layout, shape, may_overwrite=not is_new and (self._rewrites or not request.unique_keys)
        )
        if not run.has_failed:
            self._line.status = "partial" if self._rows.rejected else "succeeded"

    def _fields(self, source: Source) -> list[Field]:
        stored = source.stored
        if stored is None:
            self._describe([file for file in source.files if file.is_selected])
            stored = schema.merge(
                (str(it.file.place), self._columns.get(it.identity, ())) for it in source.files
            )
            if not stored:
                raise RefusedError(f"{source.name} has no Parquet or ORC file to load")
        names = {field.name.lower() for field in stored}
        return [*stored, *(key for key in source.partition_keys if key.name.lower() not in names)]

    def _describe(self, files: Sequence[SourceFile]) -> None:
        shared: dict[tuple[Field, ...], list[Field]] = {}

        def described(file: SourceFile, result: list[Field] | OperationError) -> bool:
            if isinstance(result, OperationError):
                raise type(result)(f"{file.file.place}: {result}")
            self._columns[file.identity] = shared.setdefault(tuple(result), result)
            return True

        run_steps(
            self._engine,
            ((it, Describe(it.file)) for it in files if it.identity not in self._columns),
            described,
        )

    def _show(self, layout: Layout, shape: Shape | None) -> None:
        self._line.statement = layout.statement
        if (
            shape
            and self._request.wishes.options
            and self._ledger.fact("options") != self._request.wishes.options
        ):
            self._run.warn(f"{self._request.table} exists already, so it keeps its own table options")
        if not self._request.dry_run:
            return
        self._line.action = "created" if not shape else "updated" if layout.statement else "unchanged"
        self._line.columns = [
            ColumnReport(
                source.name,
                str(source.type),
                target.name,
                str(target.type),
                caveats(target.type, source.type),
            )
            for source, target in layout.links
        ]
        if layout.statement:
            self._run.tell("sql", layout.statement)
        for it in self._line.columns:
            notes = f"  (! {'; '.join(it.caveats)})" if it.caveats else ""
            self._run.tell("column", f"{it.name} {it.type} -> {it.target} {it.target_type}{notes}")

    def _count_additions(self, layout: Layout, shape: Shape | None) -> None:
        self._additions = self._ledger.fact("additions") or {}
        for _, target in layout.links:
            if shape and target not in shape.columns:
                self._additions[target.name] = self._additions.get(target.name, 0) + 1

    def _signature(self, source: Source, layout: Layout) -> list[str]:
        """One line for each link, and one for the zone. A position counts, since text has no names."""
        positions = {field: at for at, field in enumerate(source.stored or ())}
        lines = [
            ascii((field.name, str(field.type), positions.get(field), target.name, str(target.type)))
            + "+" * self._additions.get(target.name, 0)
            for field, target in layout.links
        ]
        return [*lines, *filter(None, [self._request.time_zone])]

    def _backlog(
        self, source: Source, known: dict[str, Record], layout: Layout, signature: list[str]
    ) -> Backlog:
        names = dict(zip(signature, (link.source.name.lower() for link in layout.links), strict=False))

        @cache
        def gained(mapping: str) -> set[str | None]:
            return {names.get(line) for line in set(signature) - set(self._ledger.fact(mapping) or ())}

        def still_holds(file: SourceFile, record: Record) -> bool:
            """A column that the table has gained is NULL in a file that lacks it."""
            if not (new := gained(record.mapping)):
                return True
            if None in new or file.file.format.properties or file.file.format.kind == "text":
                return False
            self._describe([file])
            held = {field.name.lower() for field in self._columns[file.identity]} | dict(
                file.constants
            ).keys()
            return "_col0" not in held and held.isdisjoint(new)

        mapping = self._ledger.key(*signature)
        if self._request.reload:
            selected = {file.identity for file in source.files if file.is_selected}
            known = {identity: record for identity, record in known.items() if identity not in selected}
        backlog = Backlog(source.files, known, mapping, still_holds, unique_keys=self._request.unique_keys)
        self._files.listed = sum(file.is_selected for file in backlog.files)
        self._files.skipped = self._files.listed - len(backlog.pending)
        if self._files.skipped:
            self._run.report.notes = [*(self._run.report.notes or ()), LOADED_ROWS_ARE_TRUSTED]
        return backlog

    def _plan(self, backlog: Backlog) -> None:
        files = [backlog.files[at].file for at in backlog.pending]
        for file in files:
            self._run.tell("load", str(file.place))
        self._run.report.plan = Planned(len(files), sum(file.size for file in files), self._files.skipped)
        self._line.status = "succeeded"

    def _define(self, layout: Layout, shape: Shape | None) -> Shape:
        if shape and not layout.statement:
            return shape
        self._run.begin("defining the table")
        self._table.define(layout.statement or "")
        self._run.has_changed_target = True
        self._line.action = "updated" if shape else "created"
        if not shape:
            self._ledger.note("options", self._request.wishes.options)
        made = self._table.shape()
        held = {(column.name, column.type, column.key) for column in made.columns} if made else set()
        if made is None or any(link.target[:3] not in held for link in layout.links):
            raise OperationError(f"{self._request.table} was defined by something else meanwhile. Run again")
        return made

    def _note_start(
        self, source: Source, backlog: Backlog, known: dict[str, Record], signature: list[str], shape: Shape
    ) -> None:
        ledger, listed = self._ledger, set(backlog.identities)
        gone = [
            it for it, record in known.items() if it not in listed and record.partition not in source.unlisted
        ]
        self._rewrites = bool(gone) or any(backlog.identities[at] in known for at in backlog.pending)
        if self._request.replace and backlog.pending and not any(record.done for record in backlog.records):
            ledger.forget_all()
            ledger.note("options", self._request.wishes.options)
            ledger.note("additions", self._additions)
        elif lost := sum(bool(known[it].done) for it in set(gone) - {it.identity for it in source.files}):
            self._run.warn(f"{count(lost, 'loaded file')} changed or went. {DELETED_ROWS_STAY}")
        ledger.note("birth", shape.birth)
        ledger.note(ledger.key(*signature), signature)
        ledger.save(zip(backlog.identities, backlog.records, strict=True))
        ledger.forget(gone)

    def _write(self, passes: Passes, backlog: Backlog, shape: Shape, since: int, is_new: bool) -> None:
        if not backlog.pending:
            return
        self._run.has_changed_target = True
        try:
            # A NULL that is left out would read as the column's default.
            passes.write(self._table, self._ledger, is_new=is_new and not shape.has_defaults)
        finally:
            whole = [
                backlog.files[at].file
                for at in backlog.pending
                if len(backlog.records[at].done) == count_sections(backlog.files[at].file)
            ]
            self._files.copied = self._line.files = len(whole)
            self._line.bytes = sum(file.size for file in whole)
            if self._rows.written and self._line.action == "unchanged":
                self._line.action = "updated"
        if self._rows.written and not self._run.has_failed and not self._request.skip_count:
            self._run.begin("counting")
            if not self._audit.counts_right(None if is_new or shape.has_row_timestamp else since):
                self._ledger.forget(backlog.identities[at] for at in backlog.pending)
