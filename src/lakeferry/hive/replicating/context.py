"""What all tables of one replication share."""

from __future__ import annotations

from dataclasses import dataclass

from lakeferry.copying.request import DeleteLimit
from lakeferry.hive.clients.catalog import Catalog
from lakeferry.hive.clients.impala import Impala
from lakeferry.hive.clients.metastore import Metastore
from lakeferry.hive.model.where import Where
from lakeferry.hive.places import Places
from lakeferry.runs.run import Run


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
