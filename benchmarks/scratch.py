"""The folder that holds a benchmark's servers, data and logs."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import click

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@contextlib.contextmanager
def scratch_folder(keep: Path | None, stop_servers: Callable[[Path], None]) -> Iterator[Path]:
    if keep:
        # We delete folders in there, so it must not be one that holds anything of the user's.
        marker = keep / ".benchmarks"
        keep.mkdir(parents=True, exist_ok=True)
        if not marker.exists() and any(keep.iterdir()):
            raise click.UsageError(f"--keep needs a new or empty folder, and {keep} holds other files")
        marker.touch()
        yield keep
        return
    with tempfile.TemporaryDirectory(prefix="lakeferry-benchmarks-") as folder:
        try:
            yield Path(folder)
        finally:
            stop_servers(Path(folder))
