"""A replica's files: where they live, and how new ones take the place of old ones unseen."""

from __future__ import annotations

import hashlib
import io
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from lakeferry.copying.documents import clear_drafts, put
from lakeferry.copying.marks import REPLICA_MARKER
from lakeferry.copying.selection import Selection, Verdict
from lakeferry.copying.staging import count_files, move
from lakeferry.errors import NotFoundError, OperationError, RefusedError
from lakeferry.hadoop.addresses import base_name, join, parent
from lakeferry.hive.model.marks import Mark
from lakeferry.net.retry import retrying
from lakeferry.stores.contract import Location
from lakeferry.units import MIB

T = TypeVar("T")

MAX_SCHEMA_BYTES = 64 * MIB
_UNFINISHED = (
    ".hive-staging",
    "_temporary",
    "_impala_insert_staging",
    "_tmp.",
    "_task_tmp.",
    ".spark-staging-",
)


class TableFiles(Selection):
    """All but unfinished work. Other hidden files come along, as some formats depend on them."""

    keeps_all = False
    regards_parents = False

    def judge(self, root: Location, relative: str, is_dir: bool) -> Verdict:
        name = base_name(relative)
        dropped = name.startswith(_UNFINISHED) or name.endswith("._COPYING_") or name == REPLICA_MARKER
        return Verdict.DROP if dropped else Verdict.KEEP


def insist(action: Callable[[], T]) -> T:
    """Not even the order to stop cuts these short: they are quick, and a swap must not be left half done."""
    return retrying(action, threading.Event())


def read_small(place: Location, most: int) -> bytes | None:
    entry = insist(lambda: place.store.stat(place.path))
    if entry is None or entry.is_dir or entry.size > most:
        return None
    return insist(lambda: b"".join(place.store.read(place.path, 0, entry.size)))


def _write_small(place: Location, content: bytes) -> None:
    insist(lambda: clear_drafts(place))
    insist(lambda: put(place, io.BytesIO(content)))


class Folder:
    """`name` is a partition's, or empty for a table without partitions.

    With directories, new files are staged aside, and swapped in by two renames. On an object store each name
    has two places, its home and a spare, and the registered location switches between them.
    """

    def __init__(self, root: Location, depth: int) -> None:
        self.root = root
        self._store = root.store
        self._depth = depth
        self.swaps = root.store.abilities.directories
        # Outside every folder that readers are pointed at.
        if self.swaps:
            beside = join(parent(root.path), f".lakeferry-{base_name(root.path)}")
            self._work = join(root.path, ".lakeferry") if depth else beside
        else:
            beside = join(parent(root.path), f"_lakeferry/{base_name(root.path)}")
            self._work = join(root.path, "_lakeferry") if depth else beside

    def _at(self, *names: str) -> Location:
        path = self._work
        for name in names:
            path = join(path, name)
        return Location(self._store, path)

    def home(self, name: str) -> Location:
        return Location(self._store, join(self.root.path, name))

    def places(self, name: str) -> tuple[Location, ...]:
        """Where a registered location may point."""
        return (self.home(name),) if self.swaps else (self.home(name), self._at(name))

    def stage(self, name: str, live: Location) -> Location:
        return self._at("new", name) if self.swaps else next(it for it in self.places(name) if it != live)

    def check_ours(self, mark: Mark, *, expects_files: bool) -> None:
        found = Mark.read(read_small(self.home(REPLICA_MARKER), MIB))
        if found and not found.has_source_of(mark):
            raise RefusedError(
                f"{self.root} holds the replica of {found.table} at {found.metastore}. Use --location"
            )
        with suppress(NotFoundError):
            names = insist(
                lambda: [it.name for it, _ in zip(self._store.list(self.root.path), range(20), strict=False)]
            )
            if not (found or expects_files) and any(not name.startswith(".lakeferry-") for name in names):
                raise RefusedError(
                    f"{self.root} holds files that lakeferry did not put there. "
                    "Pass --adopt to take them over, or choose another --location"
                )

    def claim(self, mark: Mark) -> None:
        content = str(mark).encode()
        if read_small(self.home(REPLICA_MARKER), MIB) != content:
            _write_small(self.home(REPLICA_MARKER), content)

    def keep_schema(self, content: bytes, *, write: bool) -> Location:
        """Named by its content, so that readers of the old definition keep theirs."""
        digest = hashlib.sha256(content).hexdigest()[:16]
        place = Location(
            self._store, join(parent(self.root.path), f"_schemas/{base_name(self.root.path)}-{digest}.avsc")
        )
        if write and read_small(place, MAX_SCHEMA_BYTES) != content:
            _write_small(place, content)
        return place

    def _exists(self, place: Location) -> bool:
        return insist(lambda: self._store.stat(place.path)) is not None

    def _move(self, place: Location, new_place: Location, *, is_dir: bool) -> None:
        def attempt() -> None:
            if self.swaps:
                self._store.make_directory(parent(new_place.path))
            move(place, new_place.path, is_dir=is_dir)

        insist(attempt)

    def add(self, stage: Location, live: Location, paths: Iterable[str]) -> None:
        for path in paths:
            staged, final = (Location(self._store, join(it.path, path)) for it in (stage, live))
            self._move(staged, final, is_dir=False)

    def swap(self, name: str, files: int) -> None:
        home, old = self.home(name), self._at("old", name)
        if insist(lambda: count_files(self._at("new", name))) != files:
            raise OperationError(
                "its staged files were disturbed. Is another run writing this table? Run again"
            )
        if self._exists(home):
            self._move(home, old, is_dir=True)
        try:
            self._move(self._at("new", name), home, is_dir=True)
        finally:
            self._settle(name)

    def _settle(self, name: str) -> None:
        home, old = self.home(name), self._at("old", name)
        if not self._exists(home):
            self._move(old, home, is_dir=True)
        else:
            insist(lambda: self._store.trash(old.path, is_dir=True))

    def _names_in(self, place: Location, depth: int) -> Iterator[str]:
        if not depth:
            yield from [""] * self._exists(place)
            return
        with suppress(NotFoundError):
            for entry in insist(lambda: [it for it in self._store.list(place.path) if it.is_dir]):
                inner = Location(self._store, join(place.path, entry.name))
                below = self._names_in(inner, depth - 1) if depth > 1 else [""]
                yield from (join(entry.name, name) for name in below)

    def repair(self) -> bool:
        """After a run that died between the two renames of a swap. Returns whether there was one."""
        names = list(self._names_in(self._at("old"), self._depth)) if self.swaps else []
        for name in names:
            self._settle(name)
        return bool(names)

    def spares(self) -> set[str]:
        """The names whose spare place holds something."""
        return set() if self.swaps else set(self._names_in(self._at(), self._depth))

    def clear(self, place: Location) -> None:
        insist(lambda: self._store.remove(place.path, is_dir=True))

    def tidy(self) -> None:
        if self.swaps and self._exists(self._at()):
            self.repair()
            self.clear(self._at())
