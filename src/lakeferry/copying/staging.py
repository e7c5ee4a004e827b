"""Putting something that was built aside in its place."""

from __future__ import annotations

import threading

from lakeferry.errors import TransientError
from lakeferry.hadoop.addresses import join
from lakeferry.net.retry import retrying
from lakeferry.stores.contract import Location


def count_files(directory: Location) -> int:
    files, pending = 0, [directory.path]
    while pending:
        path = pending.pop()
        for entry in directory.store.list(path):
            files += not entry.is_dir
            pending += [join(path, entry.name)] * entry.is_dir
    return files


def move(place: Location, new_path: str, *, is_dir: bool) -> None:
    """One attempt at a rename, which raises only if it has not happened."""
    try:
        place.store.rename(place.path, new_path, is_dir=is_dir)
    except TransientError:
        # It may have worked, with only its answer lost. Until that is known, it must not be repeated.
        if retrying(lambda: place.store.stat(place.path), threading.Event()):
            raise
