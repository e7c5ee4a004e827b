"""Each step of an entry as a call of the command that does it."""

from __future__ import annotations

from typing import Any

from lakeferry.api.files import copy
from lakeferry.api.load import load
from lakeferry.api.replicate import replicate
from lakeferry.engines.starting import EngineChoice
from lakeferry.hive.clients.connecting import is_sql
from lakeferry.hive.model.names import TablePattern
from lakeferry.jobs import model
from lakeferry.jobs.model import Entry, Job, Path, Side, Table
from lakeferry.jobs.selecting import replica_name
from lakeferry.runs.progress import Watcher
from lakeferry.runs.report import Report
from lakeferry.stores.registry import Settings, site_settings


def settings_of(side: Side) -> Settings:
    spelled = {
        name: str(it).lower() if isinstance(it, bool) else str(it) for name, it in side.settings.items()
    }
    return site_settings(side.conf, spelled)


class Steps:
    def __init__(
        self, job: Job, at_source: Settings, at_target: Settings, engine: EngineChoice, dry_run: bool
    ) -> None:
        self._job, self._dry_run = job, dry_run
        self._at_source, self._at_target = at_source, at_target
        self._shared: dict[str, Any] = {
            "engine": engine,
            "dry_run": dry_run,
            "timeout": job.limits.timeout,
            "source_conf": at_source,
            "target_conf": at_target,
        }

    def copy(self, path: Path, watcher: Watcher) -> Report:
        options = path.options(model.Copying, model.Mirroring)
        return copy(path.source, path.target, **options, **self._shared, watcher=watcher)

    def replicate(self, table: Table, watcher: Watcher) -> Report:
        job, options = self._job, table.options(model.Copying, model.Replicating)
        return replicate(
            table.name,
            source=job.source.metastore or "",
            target=job.target.metastore or "",
            impala=job.target.impala if options.pop("refresh_impala", True) else None,
            where=table.where,
            **options,
            **self._shared,
            watcher=watcher,
        )

    def load_table(self, table: Table, name: TablePattern, is_new: bool, watcher: Watcher) -> Report:
        """From the replica, unless SQL is the only way to it, or a dry run has left it unmade."""
        metastore, replica = self._job.target.metastore, replica_name(table, name)
        if metastore and not is_sql(metastore) and not (self._dry_run and is_new):
            return self._load(table, str(replica), metastore, str(replica), self._at_target, watcher)
        return self._load(
            table, str(name), self._job.source.metastore, str(replica), self._at_source, watcher
        )

    def load_path(self, path: Path, watcher: Watcher) -> Report:
        data, settings = (
            (path.source[0], self._at_source) if self._dry_run else (path.target, self._at_target)
        )
        return self._load(path, data, None, "", settings, watcher)

    def _load(
        self, entry: Entry, data: str, metastore: str | None, name: str, settings: Settings, watcher: Watcher
    ) -> Report:
        options: dict[str, Any] = entry.options(model.Loading) | self._shared | {"source_conf": settings}
        return load(
            data,
            source=metastore,
            target=self._job.target.phoenix or "",
            table=entry.phoenix_table or name,
            key=options.pop("phoenix_key", ()),
            rejects=entry.rejects,
            **options,
            watcher=watcher,
        )
