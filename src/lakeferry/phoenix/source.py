"""What there is to load: columns, and files in the order in which later rows win."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from lakeferry.errors import NotFoundError, OperationError, RefusedError
from lakeferry.hadoop.addresses import join
from lakeferry.hive.clients.metastore import BATCH, Metastore
from lakeferry.hive.model.definitions import data_location
from lakeferry.hive.model.kinds import VIEW, refuse_unloadable
from lakeferry.hive.model.names import DEFAULT_PARTITION, TablePattern, partition_values
from lakeferry.hive.model.types import Field, HiveType, parse_type
from lakeferry.hive.model.where import Where, typed_value
from lakeferry.hive.model.wire import Column, Partition, Table
from lakeferry.hive.places import Places, is_data
from lakeferry.net.retry import retrying
from lakeferry.phoenix.reading.contract import Format, TableFile
from lakeferry.phoenix.reading.files import format_of
from lakeferry.runs.run import Run
from lakeferry.stores.contract import Entry, Location

MAX_DEPTH = 100
LISTING_THREADS = 8

_OTHER_FORMATS = {"_delta_log": "a Delta table", ".hoodie": "a Hudi table"}
_ACID_FOLDER = re.compile(r"(?:^|/)(?:(?:delete_)?delta_\d+_\d+|base_\d{7})[^/]*/")


class SourceFile(NamedTuple):
    """`constants` are its partition's values, by lower-case name. `is_selected` is by `--where`."""

    file: TableFile
    mtime: int | None
    partition: str
    constants: tuple[tuple[str, str | None], ...]
    is_selected: bool = True

    @property
    def identity(self) -> str:
        place, size, version, stored = self.file
        facts = (str(place), size, version, self.mtime, stored.kind, stored.properties, self.constants)
        return hashlib.blake2b(ascii(facts).encode(), digest_size=16).hexdigest()


class Source(NamedTuple):
    """`stored` is None where only the files can tell. `unlisted` are partitions that exist but do not matter."""

    name: str
    stored: Sequence[Field] | None
    partition_keys: Sequence[Field]
    files: Sequence[SourceFile]
    unlisted: Container[str] = ()
    is_filtered: bool = False


def hive_source(
    metastore: Metastore,
    name: TablePattern,
    where: Where | None,
    places: Places,
    loaded: Container[str],
    run: Run,
) -> Source:
    """Partitions outside `where` are listed too if they were `loaded` and come later: their rows still win."""
    table = metastore.table(*name)
    if table is None:
        raise RefusedError(f"{name} does not exist at {metastore.address}. Check its spelling")
    if table.kind == VIEW:
        raise RefusedError(f"{name} is a view, which has no files. Load the table that it reads")
    refuse_unloadable(table, str(name))
    if where and not table.keys:
        run.warn(f"{name} has no partitions, so --where does not apply to it")
        where = None
    names = sorted(metastore.partition_names(table), key=_partition_order(table.keys)) if table.keys else [""]
    selects = where.selector(table.keys) if where else lambda _: True
    first = next((index for index, it in enumerate(names) if selects(it)), len(names))
    wanted = [it for it in names[first:] if selects(it) or it in loaded]
    keys = [key.name.lower() for key in table.keys]

    def files_of(folder: tuple[str, Table | Partition]) -> list[SourceFile]:
        partition, storage = folder[0], folder[1].storage
        stored, root = (
            format_of(storage, table.parameters, table.storage.columns),
            places(data_location(storage)),
        )
        constants = tuple(zip(keys, map(_constant, partition_values(partition)), strict=False))
        entries = _walk(root, run)
        if not entries and folder[1].parameters.get("numFiles", "0") not in ("0", "-1"):
            run.warn(f"{root} has no files, although the metastore counts some. Were they deleted?")
        return [_source_file(root, it, stored, partition, constants, selects(partition)) for it in entries]

    files: list[SourceFile] = []
    with ThreadPoolExecutor(LISTING_THREADS) as threads:
        for start in range(0, len(wanted), BATCH):
            for found in threads.map(files_of, _folders(metastore, table, wanted[start : start + BATCH])):
                files += found
                run.progress.files += len(found)
    unlisted = set(names) - set(wanted)
    return Source(
        str(name), fields_of(table.storage.columns), fields_of(table.keys), files, unlisted, bool(where)
    )


def folder_source(root: Location, where: Where | None, loaded: Container[str], run: Run) -> Source:
    """Folders named `key=value` are partitions, whose values are text."""
    top = retrying(lambda: root.store.stat(root.path), run.stop, patient=False)
    if top is None:
        raise RefusedError(f"{root} does not exist. For a Hive table, name its metastore with --from")
    files = []
    for entry in _walk(root, run) if top.is_dir else [top._replace(name="")]:
        partition = "/".join(name for name in entry.name.split("/")[:-1] if "=" in name[1:])
        names = [name.partition("=")[0].lower() for name in partition.split("/") if name]
        constants = tuple(zip(names, map(_constant, partition_values(partition)), strict=False))
        files.append(_source_file(root, entry, Format("columnar"), partition, constants, True))
    keys = list(dict.fromkeys(name for file in files for name, _ in file.constants))
    if where:
        if not keys:
            raise RefusedError(f"--where selects folders named KEY=VALUE, and {root} has none")
        selects = where.selector([Column(key, _guess_type(key, files)) for key in keys])
        files = [file._replace(is_selected=selects(_in_order(file, keys))) for file in files]
        files = [file for file in files if file.is_selected or file.partition in loaded]
    return Source(str(root), None, [Field(key, HiveType("string")) for key in keys], files, (), bool(where))


def _in_order(file: SourceFile, keys: Sequence[str]) -> str:
    """A filter reads a partition's name by position, but a folder may lack a key, or have them in another order."""
    names = dict(zip((name for name, _ in file.constants), file.partition.split("/"), strict=False))
    return "/".join(names.get(key, f"{key}={DEFAULT_PARTITION}") for key in keys)


def _guess_type(key: str, files: Sequence[SourceFile]) -> str:
    """For `--where` only, so that hour 10 is above hour 9."""
    values = (value for file in files for name, value in file.constants if name == key and value)
    return "bigint" if all(re.fullmatch("-?[0-9]+", value) for value in values) else "string"


def _constant(value: str) -> str | None:
    return None if value == DEFAULT_PARTITION else value


def fields_of(columns: Sequence[Column]) -> list[Field]:
    def parsed(text: str) -> HiveType:
        try:
            return parse_type(text)
        except RefusedError:
            # It only matters if the column is selected.
            return HiveType(text[:100])

    return [Field(column.name, parsed(column.type)) for column in columns]


def _source_file(
    root: Location, entry: Entry, stored: Format, partition: str, constants: Any, is_selected: bool
) -> SourceFile:
    file = TableFile(Location(root.store, join(root.path, entry.name)), entry.size, entry.version, stored)
    return SourceFile(file, entry.mtime, partition, constants, is_selected)


def _folders(metastore: Metastore, table: Table, names: Sequence[str]) -> list[tuple[str, Table | Partition]]:
    if not table.keys:
        return [("", table)]
    held = {tuple(it.values): it for it in metastore.partitions(table, names)}
    return [(name, held[values]) for name in names if (values := tuple(partition_values(name))) in held]


def _partition_order(keys: Sequence[Column]) -> Callable[[str], Any]:
    def order(name: str) -> list[tuple[Any, ...]]:
        pairs = zip(keys, partition_values(name), strict=False)
        typed = [(_constant(text) and typed_value(text, key.type.lower()), text) for key, text in pairs]
        return [(0, text) if value in (None, "") else (1, value, text) for value, text in typed]

    return order


def _file_order(entry: Entry) -> list[Any]:
    """Hive's `copy_10` comes after `copy_9`."""
    parts = [re.split(r"([0-9]{1,30})", name) for name in entry.name.split("/")]
    return [[[int(it) if at % 2 else it for at, it in enumerate(name)] for name in parts], entry.name]


def _walk(root: Location, run: Run) -> list[Entry]:
    """The data files at any depth. To Hive, a folder that is missing is empty."""
    store, nested = root.store, root.store.abilities.directories

    def below(folder: str) -> Iterator[Entry]:
        if folder.count("/") >= MAX_DEPTH:
            raise OperationError(f"{root} has folders over {MAX_DEPTH} levels deep")
        run.check_stop()
        path = join(root.path, folder)
        for entry in list(store.list(path, follow_links=True) if nested else store.list_below(path)):
            name = join(folder, entry.name)
            _refuse_other_formats(root, name + "/" * entry.is_dir)
            if not is_data(name) or name.endswith(("._COPYING_", "_$folder$")):
                continue
            if entry.problem:
                raise OperationError(f"{store.address(join(root.path, name))}: {entry.problem}")
            if not entry.is_dir:
                yield entry._replace(name=name)
            elif nested:
                yield from below(name)

    try:
        return sorted(retrying(lambda: list(below("")), run.stop), key=_file_order)
    except NotFoundError:
        if retrying(lambda: store.stat(root.path), run.stop):
            raise
        run.warn(f"{root} does not exist, so it has no rows")
        return []


def _refuse_other_formats(root: Location, name: str) -> None:
    kind = _OTHER_FORMATS.get(name.partition("/")[0])
    if name.startswith("metadata/") and name.endswith(".metadata.json"):
        kind = "an Iceberg table"
    if kind or (is_data(name) and _ACID_FOLDER.search(name)):
        raise RefusedError(
            f"{root} holds {kind or 'an ACID table'}, whose files also hold rows that were deleted. "
            "Write its rows into a plain Parquet table with a query, and load that"
        )
