"""Replicating one table: what to carry, and publishing it once it has arrived."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from lakeferry.copying.layout import Overlaps
from lakeferry.copying.planning import allows_deleting, check_attributes
from lakeferry.errors import OperationError, RefusedError, UnreachableError
from lakeferry.hadoop.addresses import has_scheme, is_within
from lakeferry.hive.clients.impala import Change
from lakeferry.hive.model import definitions
from lakeferry.hive.model.marks import COUNTING, DIGEST, MOVING, Mark
from lakeferry.hive.model.names import partition_name, partition_values
from lakeferry.hive.model.wire import Partition, Table
from lakeferry.hive.replicating.cargo import Cargo, Way
from lakeferry.hive.replicating.context import Context
from lakeferry.hive.replicating.folders import MAX_SCHEMA_BYTES, Folder, read_small
from lakeferry.hive.replicating.outcome import Outcome
from lakeferry.hive.replicating.replica import Replica
from lakeferry.stores.contract import Location

AT_ONCE = 1000


class TableCopy:
    """Making one checks everything, and changes nothing."""

    def __init__(self, context: Context, source: Table, replica: Replica, outcome: Outcome) -> None:
        self._context, self._source, self._replica, self.outcome = context, source, replica, outcome
        self.fail = outcome.fail
        self._origin = context.at_source(definitions.data_location(source.storage))
        self._address = self._choose_folder()
        self.folder = Folder(context.at_target(self._address), len(source.keys))
        if self._origin.store.abilities.remote and not (
            self.folder.root.store.abilities.remote or context.location
        ):
            context.run.warn(
                f"{replica} goes to this machine's disk, at {self._address}. --location names another place"
            )
        self._mark = Mark(
            context.source.address, outcome.name, definitions.data_location(source.storage), self._address
        )
        replica.check_fit_for(source, self._mark)
        check_attributes(context.preserve, {(self._origin.store, self.folder.root.store)}, context.run)
        self._ours = Overlaps([self.folder.root])
        self._refuse_overlap(self._origin)
        self._is_settled = bool(replica.mark and definitions.same_place(replica.mark.folder, self._address))
        if not (self._is_settled or context.adopt):
            self.folder.check_ours(self._mark, expects_files=context.metadata_only)
        self._names, self._held_names = self._select_partitions()
        self._doomed = sorted(self._held_names - set(self._names)) if context.drop else []
        self._emptied = 0
        if not allows_deleting(
            len(self._doomed), len(self._held_names), context.max_delete, empty_source=not self._names
        ):
            raise RefusedError(
                f"--drop would remove {len(self._doomed):,} of its {len(self._held_names):,} partitions. "
                f"If that is meant, pass --max-delete {len(self._doomed)}"
            )
        # After an adoption or a move, partitions may lie elsewhere until a run has brought them all home.
        self._is_moving = MOVING in replica.flags or (bool(self._held_names) and not self._is_settled)
        self._lacks_statistics = COUNTING in replica.flags
        self._digests = definitions.Digests()
        self._move_schema = cache(self._copy_schema)
        self._spares: set[str] = set()
        self._unused: list[Location] = []

    def _choose_folder(self) -> str:
        context, replica = self._context, self._replica
        if not context.location and replica.held and replica.held.storage.location:
            return (
                replica.mark.folder if replica.mark and replica.mark.folder else replica.held.storage.location
            )
        above = context.location or replica.database_location()
        if not has_scheme(above) and not context.dry_run:
            # Only the server knows which file system its warehouse is on.
            replica.create_database(self._source.database)
            above = replica.database_location()
        if replica.name in (".", "..") or "/" in replica.name:
            raise RefusedError("its name cannot be a folder's")
        return f"{above.rstrip('/')}/{replica.name}"

    def _refuse_overlap(self, source: Location) -> None:
        if self._ours.find(source):
            raise RefusedError(
                f"its files at {source} overlap the replica's folder {self.folder.root}. Use --location"
            )

    def _select_partitions(self) -> tuple[list[str], set[str]]:
        context, source, held = self._context, self._source, self._replica.held
        if not source.keys:
            if context.where:
                context.run.warn(f"{self.outcome.name} has no partitions, so --where does not apply to it")
            return [], set()
        selects = context.where.selector(source.keys) if context.where else bool
        held_names = context.target.partition_names(held) if held else []
        return list(filter(selects, context.source.partition_names(source))), set(filter(selects, held_names))

    def _uri(self, place: Location) -> str:
        """Spelled like the table's folder, which the target's servers understand."""
        root = self.folder.root.path
        if is_within(place.path, root):
            return self._address + place.path[len(root) :]
        return self._address.rpartition("/")[0] + place.path[len(root.rpartition("/")[0]) :]

    def _copy_schema(self, url: str) -> str:
        if url.startswith(("http://", "https://")) or url == "none":
            return url
        place = self._context.at_source(url) if has_scheme(url) else Location(self._origin.store, url)
        if (content := read_small(place, MAX_SCHEMA_BYTES)) is None:
            raise OperationError(f"its Avro schema {place} is missing")
        return self._uri(self.folder.keep_schema(content, write=not self._context.dry_run))

    def _definition(self, place: Location, counts: tuple[int, int] | None = None) -> Table:
        database, location = self._replica.database, self._uri(place)
        return definitions.replica_table(
            self._source, database, location, self._mark, counts, self._move_schema
        )

    def begin(self) -> None:
        context, replica = self._context, self._replica
        replica.create_database(self._source.database)
        if not (context.dry_run or context.metadata_only):
            # First, since the marker would make a folder that a swap left missing look whole.
            if self.folder.repair():
                replica.expect(Change.REFRESH)
            if not self._is_settled:
                context.run.has_changed_target = True
                self.folder.claim(self._mark)
        if context.metadata_only and context.impala:
            replica.expect(Change.REFRESH)  # We cannot tell what was done to the files.
        self._spares = self.folder.spares()
        if self._spares:
            # Impala may still be reading a spare place that is about to be written.
            replica.announce()
        if self._source.keys:
            replica.flag(MOVING, self._is_moving and not context.target.is_exact)
            replica.define(self._definition(self.folder.root))

    def _registered(self, name: str, location: str | None) -> tuple[Location | None, Location | None]:
        """The location as one of our places, however it is spelled, or else as the place that it is."""
        if not location:
            return None, None
        place = self._context.at_target(location)
        for ours in self.folder.places(name):
            if ours.path == place.path and (
                ours.store is place.store or ours.store.is_same_store(place.store)
            ):
                return ours, None
        return None, place

    def cargoes(self) -> Iterator[list[Cargo]]:
        context, source, held = self._context, self._source, self._replica.held
        if not source.keys:
            yield [Cargo(self, "", self._origin, *self._registered("", held and held.storage.location))]
        for start in range(0, len(self._names), AT_ONCE):
            context.run.check_stop()
            names = self._names[start : start + AT_ONCE]
            with ThreadPoolExecutor(1) as pool:
                fetching = pool.submit(context.source.partitions, source, names)
                replicas, batch = (
                    self._held_partitions([name for name in names if name in self._held_names]),
                    [],
                )
            for partition in fetching.result():
                name = partition_name(source.keys, partition.values)
                try:
                    place = context.at_source(definitions.data_location(partition.storage))
                    self._refuse_overlap(place)
                    if objection := self.folder.root.store.objection(name):
                        raise RefusedError(objection)
                except RefusedError as error:
                    self.fail(str(error), name)
                    continue
                old = replicas.get(name)
                batch.append(
                    Cargo(
                        self,
                        name,
                        place,
                        *self._registered(name, old and old.storage.location),
                        partition,
                        old,
                    )
                )
            yield batch

    def _held_partitions(self, names: Sequence[str]) -> dict[str, Partition]:
        target, table = self._context.target, self._replica.held
        assert table is not None
        # SQL takes a statement for each location, so it is only asked where one may not be at home.
        doubt_all = target.is_exact or self._is_moving
        asked = [name for name in names if doubt_all or name in self._spares]
        found = {partition_name(table.keys, it.values): it for it in target.partitions(table, asked)}
        for name in set(names) - set(asked):
            storage = replace(table.storage, location=self._uri(self.folder.home(name)))
            found[name] = Partition(partition_values(name), storage=storage)
        return found

    def may_empty(self, more: int) -> bool:
        self._emptied += more
        doomed, context = len(self._doomed) + self._emptied, self._context
        allowed = allows_deleting(doomed, max(1, len(self._held_names)), context.max_delete)
        return context.drop and allowed and not self.outcome.has_failed

    def publish(self, cargoes: Sequence[Cargo]) -> None:
        ready = [cargo for cargo in cargoes if cargo.way is not Way.FAILED]
        (self._publish_partitions if self._source.keys else self._publish_table)(ready)
        for cargo in cargoes:
            # A stage is only worth keeping for a run that is killed, and a place that was left only for Impala.
            used = cargo.final if cargo.way is not Way.FAILED else cargo.live
            if not self.folder.swaps and used and (cargo.way is not Way.NONE or cargo.name in self._spares):
                self._unused += [place for place in self.folder.places(cargo.name) if place != used]

    def _publish_table(self, ready: Sequence[Cargo]) -> None:
        for cargo in ready:
            wanted, held = self._definition(cargo.final, _counts(cargo)), self._replica.held
            if held and cargo.way in (Way.ADD, Way.SWAP) and wanted.storage.columns != held.storage.columns:
                # First, since new files must not show under a definition that the target then refuses.
                self._replica.define(self._definition(cargo.live or cargo.final))
            changes = cargo.way is not Way.NONE or held is None or definitions.differs(wanted, held)
            with self._statistics([""] * (changes or self._lacks_statistics)):
                if self._show_files(cargo):
                    self._replica.define(wanted)
                    self.outcome.count(cargo)

    def _publish_partitions(self, ready: Sequence[Cargo]) -> None:
        context, table = self._context, self._replica.held
        assert table is not None
        added: dict[str, Partition] = {}
        altered: dict[str, Partition] = {}
        published = []
        for cargo in ready:
            assert cargo.partition is not None
            try:
                wanted = definitions.replica_partition(
                    cargo.partition,
                    table,
                    self._uri(cargo.final),
                    _counts(cargo),
                    self._move_schema,
                    self._digests,
                )
            except (OperationError, RefusedError) as error:
                cargo.fail(str(error))
                continue
            may_differ = (
                cargo.way is not Way.NONE or wanted.storage.input_format != table.storage.input_format
            )
            if cargo.held and may_differ and not context.target.is_exact:
                (cargo.held,) = context.target.partitions(table, [cargo.name])
            if not self._show_files(cargo):
                continue
            published.append(cargo)
            if cargo.held is None:
                added[cargo.name] = wanted
                self._replica.expect(Change.REFRESH)
            elif change := self._change(wanted, cargo.held):
                altered[cargo.name] = wanted
                self._replica.expect(change)
        writes = (
            ("add", context.target.add_partitions, added),
            ("alter", context.target.alter_partitions, altered),
        )
        with self._statistics(
            [it.name for it in published] if self._lacks_statistics else [*added, *altered]
        ):
            for kind, write, partitions in writes:
                if chosen := [
                    it for name, it in partitions.items() if context.does(kind, f"{self._replica}/{name}")
                ]:
                    write(table, chosen)
        for cargo in published:
            unchanged = cargo.way is Way.NONE and cargo.name not in altered
            self.outcome.count(
                cargo, "added" if cargo.name in added else "unchanged" if unchanged else "changed"
            )

    def _change(self, wanted: Partition, held: Partition) -> Change:
        if not self._context.target.is_exact:
            moved = not definitions.same_place(wanted.storage.location, held.storage.location)
            reformatted = wanted.storage.input_format != held.storage.input_format
            return Change.INVALIDATE if moved or reformatted else Change.NOTHING
        if definitions.has_other_shape(wanted, held):
            return Change.INVALIDATE
        return Change.REFRESH if wanted.parameters[DIGEST] != held.parameters.get(DIGEST) else Change.NOTHING

    def _show_files(self, cargo: Cargo) -> bool:
        if cargo.way is Way.NONE:
            return True
        self._replica.expect(Change.REFRESH)
        if not self._context.does("copy", f"{cargo.source} -> {cargo.final}"):
            return True
        try:
            if cargo.way is Way.ADD:
                self.folder.add(cargo.destination, cargo.final, cargo.added)
            elif cargo.way is Way.SWAP and self.folder.swaps:
                self.folder.swap(cargo.name, cargo.contents.files if cargo.contents else 0)
        except UnreachableError:
            raise
        except OperationError as error:
            cargo.fail(str(error))
        return cargo.way is not Way.FAILED

    @contextmanager
    def _statistics(self, names: Sequence[str]) -> Iterator[None]:
        """Copies those of `names` once the block has registered them. Until then the table says that it lacks some."""
        context, replica = self._context, self._replica
        copies = names and context.target.is_exact and not context.dry_run
        figures = context.source.statistics(self._source, names) if copies else {}
        if figures:
            replica.flag(COUNTING, True)
        yield
        if figures and replica.held:
            context.target.write_statistics(replica.held, figures)

    def finish(self) -> None:
        context, replica = self._context, self._replica
        if self._doomed and self.outcome.has_failed:
            context.run.warn(f"No partition of {self.outcome.name} was dropped, because the table had errors")
        elif self._doomed and replica.held:
            replica.expect(Change.REFRESH)
            if doomed := [name for name in self._doomed if context.does("drop", f"{replica}/{name}")]:
                context.target.drop_partitions(replica.held, doomed)
            self.outcome.count_dropped(len(self._doomed))
        if not self.outcome.has_failed:
            # What an earlier run left undone may lie outside this one's filter.
            replica.flag(MOVING, bool(context.where) and MOVING in replica.flags)
            replica.flag(COUNTING, bool(context.where) and self._lacks_statistics)
        replica.announce()
        if not (context.dry_run or context.metadata_only):
            for place in self._unused:
                self.folder.clear(place)
            if not self._source.keys and replica.outcome != "unchanged":
                self.folder.claim(self._mark)  # It went with the old folder.

    def tidy(self) -> None:
        """However the table's run ended."""
        if not (self._context.dry_run or self._context.metadata_only):
            self.folder.tidy()


def _counts(cargo: Cargo) -> tuple[int, int] | None:
    return (cargo.contents.data_files, cargo.contents.data_bytes) if cargo.contents else None
