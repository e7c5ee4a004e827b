"""Replicating many tables: their folders travel together, and each table succeeds or fails by itself."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from graphlib import CycleError, TopologicalSorter

from lakeferry.copying.mirroring import Mirror
from lakeferry.copying.planning import allows_deleting
from lakeferry.errors import OperationError, RefusedError, UnreachableError, suggestion
from lakeferry.hive.clients.access import without_options
from lakeferry.hive.clients.catalog import Catalog
from lakeferry.hive.clients.impala import Change
from lakeferry.hive.clients.metastore import Metastore
from lakeferry.hive.model import definitions
from lakeferry.hive.model.kinds import VIEW, refuse_unsupported
from lakeferry.hive.model.marks import MARK, Mark
from lakeferry.hive.model.names import TablePattern
from lakeferry.hive.model.wire import Table
from lakeferry.hive.replicating.cargo import Cargo, carry, check_in_place
from lakeferry.hive.replicating.context import Context
from lakeferry.hive.replicating.outcome import Outcome
from lakeferry.hive.replicating.replica import Replica
from lakeferry.hive.replicating.table import TableCopy
from lakeferry.runs.claims import Claim

# Folders that are copied and published together. It bounds memory, however many partitions there are.
ROUND = 2000

Name = tuple[str, str]


def select_tables(source: Metastore, patterns: Sequence[TablePattern]) -> list[Name]:
    if len(patterns) == 1 and patterns[0].is_exact:
        # Each entry of a job would otherwise list the whole database again.
        return [(patterns[0].database, patterns[0].table)] if source.table(*patterns[0]) else []
    databases = [name for name in source.database_names() if any(it.fits_database(name) for it in patterns)]
    found = ((database, table) for database in databases for table in source.table_names(database))
    return sorted(name for name in found if any(pattern.fits(*name) for pattern in patterns))


def claim_on(metastore: str, replicas: TablePattern) -> Claim:
    metastore = without_options(metastore)
    return Claim(f"{replicas} at {metastore}", "hive", [metastore.rstrip("/").lower(), *replicas])


class Replication:
    def __init__(
        self,
        context: Context,
        mirror: Mirror,
        patterns: Sequence[TablePattern],
        excluded: Sequence[TablePattern],
    ) -> None:
        self._excluded = excluded
        self._context, self._mirror, self._patterns = context, mirror, patterns
        self._outcomes: dict[Name, Outcome] = {}
        self._claimed: dict[str, str] = {}
        self._waiting: list[tuple[TableCopy, list[Cargo]]] = []
        self._open: list[tuple[TableCopy, Replica]] = []

    def perform(self) -> None:
        context = self._context
        context.run.report.tables = []
        context.run.begin("reading definitions")
        names = select_tables(context.source, self._patterns)
        orphans = self._find_orphans(names)
        self._report_missing(names, orphans)
        names = [name for name in names if not self._is_excluded(name)]
        orphans = {name: table for name, table in orphans.items() if not self._is_excluded(name)}
        views = {}
        try:
            for name in names:
                context.run.check_stop()
                outcome = self._outcome(name)
                with self._failing(outcome):
                    source = context.source.table(*name)
                    if source is None:
                        raise RefusedError("it was dropped from the source just now")
                    refuse_unsupported(source)
                    if source.kind == VIEW:
                        views[name] = source
                    else:
                        self._start(source, outcome)
            self._carry_round(last=True)
        finally:
            for table, _ in self._open:
                with suppress(OperationError):
                    table.tidy()
        self._replicate_views(views)
        self._drop(orphans, len(names))
        self._refuse_if_nothing_ran()

    def _is_excluded(self, name: Name) -> bool:
        return any(pattern.fits(*name) for pattern in self._excluded)

    def _outcome(self, name: Name) -> Outcome:
        target = f"{self._context.to_database or name[0]}.{name[1]}"
        self._outcomes[name] = Outcome(".".join(name), target, self._context.run)
        return self._outcomes[name]

    @contextmanager
    def _failing(self, outcome: Outcome) -> Iterator[None]:
        try:
            yield
        except UnreachableError as error:
            if any(str(server.address).removeprefix("hive2://") in str(error) for server in self._servers()):
                raise
            outcome.fail(str(error))
        except (OperationError, RefusedError) as error:
            outcome.refused = isinstance(error, RefusedError)
            outcome.fail(str(error))

    def _servers(self) -> tuple[Metastore, Catalog]:
        """Without one of these, every other table would fail too."""
        return self._context.source, self._context.target

    def _report_missing(self, names: Sequence[Name], orphans: dict[Name, Table]) -> None:
        for pattern in dict.fromkeys(self._patterns):
            if not any(pattern.fits(*name) for name in (*names, *orphans)):
                outcome = self._outcome(pattern)
                outcome.refused = True
                problem = "does not exist" if pattern.is_exact else "matches no table"
                known = [TablePattern(pattern.database, "*")] if pattern.is_exact else []
                hint = suggestion(
                    str(pattern), [".".join(it) for it in select_tables(self._context.source, known)]
                )
                outcome.fail(
                    f"it {problem} at {self._context.source.address}.{hint or ' Check its spelling'}"
                )

    def _claim(self, what: str, outcome: Outcome) -> None:
        if (other := self._claimed.setdefault(what, outcome.name)) != outcome.name:
            raise RefusedError(f"it and {other} would both become {what}. Replicate them in separate runs")

    def _replica_of(self, source: Table, outcome: Outcome) -> Replica:
        self._claim(outcome.line.target, outcome)
        return Replica(self._context, self._context.to_database or source.database, source.name)

    def _start(self, source: Table, outcome: Outcome) -> None:
        replica = self._replica_of(source, outcome)
        table = TableCopy(self._context, source, replica, outcome)
        self._claim(str(table.folder.root), outcome)
        self._open.append((table, replica))
        table.begin()
        for batch in table.cargoes():
            self._waiting.append((table, batch))
            if sum(len(cargoes) for _, cargoes in self._waiting) >= ROUND:
                self._carry_round(last=False)

    def _carry_round(self, *, last: bool) -> None:
        """Unless it is the `last`, the newest table may have more to come."""
        context, waiting = self._context, self._waiting
        self._waiting = []
        cargoes = [cargo for _, batch in waiting for cargo in batch]
        try:
            if context.metadata_only:
                check_in_place(cargoes, context.run)
            else:
                carry(cargoes, self._mirror, context.run)
        except (OperationError, RefusedError) as error:
            for cargo in cargoes:
                cargo.fail(None)
            for table in dict.fromkeys(table for table, _ in waiting):
                table.fail(str(error))
        context.run.begin("publishing")
        for table, group in itertools.groupby(waiting, lambda entry: entry[0]):
            with self._failing(table.outcome):
                table.publish([cargo for _, batch in group for cargo in batch])
        while len(self._open) > (not last):
            table, replica = self._open.pop(0)
            with self._failing(table.outcome):
                try:
                    table.finish()
                finally:
                    table.tidy()
            table.outcome.end(replica.outcome)

    def _replicate_views(self, views: dict[Name, Table]) -> None:
        context = self._context
        reads = {
            name: definitions.tables_in_view(view) & self._outcomes.keys() - {name}
            for name, view in views.items()
        }
        try:
            order = [name for name in TopologicalSorter(reads).static_order() if name in views]
        except CycleError:
            order = list(views)
        neighbours = cache(lambda database: set(context.source.table_names(database)))
        for name in order:
            view, outcome = views[name], self._outcomes[name]
            with self._failing(outcome):
                if failed := [".".join(it) for it in sorted(reads[name]) if self._outcomes[it].has_failed]:
                    raise RefusedError(f"it reads {', '.join(failed)}, which failed")
                replica, mark = (
                    self._replica_of(view, outcome),
                    Mark(context.source.address, outcome.name, "", ""),
                )
                replica.check_fit_for(view, mark)
                wanted = definitions.replica_view(view, replica.database, neighbours(view.database), mark)
                replica.create_database(view.database)
                replica.define(wanted)
                replica.announce()
                outcome.end(replica.outcome)

    def _find_orphans(self, names: Sequence[Name]) -> dict[Name, Table]:
        """Replicas within the selection whose sources are gone. --where selects partitions, never a whole table."""
        context, orphans = self._context, {}
        if not context.drop or context.where:
            return {}
        named = {it.database for it in self._patterns if TablePattern(it.database, "t").is_exact}
        for database in (
            [context.to_database] if context.to_database else sorted(named | {name[0] for name in names})
        ):
            alive = {table for source, table in names if context.to_database or source == database}
            for table in sorted(set(context.target.table_names(database)) - alive):
                held = context.target.table(database, table)
                mark = Mark.read(held.parameters.get(MARK)) if held else None
                if held and mark and mark.shares_metastore(context.source.address):
                    source = TablePattern.parse(mark.table)
                    if any(it.fits(*source) for it in self._patterns) and not context.source.table(*source):
                        orphans[source.database, source.table] = held
        return orphans

    def _drop(self, orphans: dict[Name, Table], alive: int) -> None:
        context = self._context
        empty = not alive and not all(pattern.is_exact for pattern in self._patterns)
        allowed = allows_deleting(len(orphans), len(orphans) + alive, context.max_delete, empty_source=empty)
        had_errors = context.run.has_failed
        for name, held in orphans.items():
            outcome = self._outcome(name)
            with self._failing(outcome):
                if not allowed:
                    raise RefusedError(
                        f"--drop would remove {len(orphans):,} of {len(orphans) + alive:,} replicas. "
                        f"If that is meant, pass --max-delete {len(orphans)}"
                    )
                if had_errors:
                    raise RefusedError(
                        "it is gone from the source, but was not dropped, because the run had errors"
                    )
                if context.does("drop", outcome.line.target):
                    context.target.drop_table(held)
                    if context.impala:
                        context.impala.announce(Change.INVALIDATE, held.database, held.name)
                outcome.end("dropped")

    def _refuse_if_nothing_ran(self) -> None:
        run = self._context.run
        if (
            run.has_failed
            and all(outcome.refused for outcome in self._outcomes.values())
            and not run.has_changed_target
        ):
            first = run.report.failures[0]
            raise RefusedError(f"no table was replicated. {first.subject}: {first.reason}")
