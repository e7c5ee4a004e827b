"""What all tables of one replication share."""

from __future__ import annotations

from dataclasses import dataclass

from lakeferry.copying.job import admit
from lakeferry.copying.request import DeleteLimit
from lakeferry.engines.contract import Engine
from lakeferry.errors import RefusedError, UsageError
from lakeferry.hadoop.addresses import parse_address
from lakeferry.hive.catalog import Catalog
from lakeferry.hive.impala import Impala
from lakeferry.hive.metastore import Metastore
from lakeferry.hive.where import Where
from lakeferry.runs.run import Run
from lakeferry.stores.contract import Location
from lakeferry.stores.registry import Settings, locate


class Places:
    """Turns the locations of one side into stores and paths. Thousands of them share a few stores."""

    def __init__(self, settings: Settings, timeout: float, engine: Engine | None = None) -> None:
        """`engine` is the one that will have to reach them."""
        self._engine = engine
        self._settings, self._timeout = settings, timeout
        self._roots: dict[tuple[str, str], Location] = {}

    def __call__(self, text: str) -> Location:
        try:
            address = parse_address(text)
            if address.scheme == "viewfs":
                return locate(address, self._settings, self._timeout)
            if address[:2] not in self._roots:
                self._roots[address[:2]] = locate(address, self._settings, self._timeout)
        except UsageError as error:
            raise RefusedError(str(error)) from None
        store = self._roots[address[:2]].store
        place = Location(store, store.canonical(address.path))
        if self._engine:
            admit([place], self._engine)
        return place


@dataclass
class Context:
    run: Run
    source: Metastore
    target: Catalog
    impala: Impala | None
    at_source: Places
    at_target: Places
    to_database: str | None
    location: str | None
    where: Where | None
    drop: bool
    max_delete: DeleteLimit | None
    adopt: bool
    metadata_only: bool
    preserve: frozenset[str]

    @property
    def dry_run(self) -> bool:
        return self.run.report.dry_run

    def does(self, kind: str, subject: str) -> bool:
        """Whether to make a change. A dry run shows it instead."""
        if self.dry_run:
            self.run.tell(kind, subject)
        else:
            self.run.has_changed_target = True
        return not self.dry_run
