"""Which files a load has to write, and which it only has to look at."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

from lakeferry.phoenix.ledger import Record
from lakeferry.phoenix.source import SourceFile
from lakeferry.phoenix.steps import count_sections


class Backlog:
    """Files are known by their position. `records` holds one for each, and is for the caller to save."""

    def __init__(
        self,
        files: Sequence[SourceFile],
        known: Mapping[str, Record],
        mapping: str,
        still_holds: Callable[[SourceFile, Record], bool],
        *,
        unique_keys: bool,
    ) -> None:
        """`still_holds` judges a file that was loaded with another `mapping`."""
        self.files = [it for it in files if it.is_selected or _is_whole(it, known.get(it.identity))]
        self.identities = [file.identity for file in self.files]
        self._positions = {identity: at for at, identity in enumerate(self.identities)}
        self._sums = [0, *itertools.accumulate(int(identity[:15], 16) for identity in self.identities)]
        self._unique_keys = unique_keys
        self.records: list[Record] = []
        overwritten = False
        for at, file in enumerate(self.files):
            record = known.get(self.identities[at])
            if file.is_selected:
                if record and not overwritten and self._rests_on_the_same(at, record):
                    if record.mapping == mapping or (not record.rejected and still_holds(file, record)):
                        record.mapping = mapping
                    else:
                        record = None
                else:
                    record = None
                overwritten |= record is None and not unique_keys
            self.records.append(record or Record(file.partition, mapping))
        self.pending = [at for at, file in enumerate(self.files) if not _is_whole(file, self.records[at])]

    def _rests_on_the_same(self, at: int, record: Record) -> bool:
        last = self._positions.get(record.yields_to, -1)
        return not record.yields_to or (
            last > at and self._sums[last + 1] - self._sums[at] == record.yields_sum
        )

    def note_yield(self, at: int, last: int) -> None:
        record = self.records[at]
        if last > max(at, self._positions.get(record.yields_to, -1)):
            record.yields_to, record.yields_sum = self.identities[last], self._sums[last + 1] - self._sums[at]

    def to_check(self) -> list[int]:
        """Later files may hold the newer rows. Rejected rows are still missing, so each run names them again."""
        rivals = range(self.pending[0], len(self.files)) if self.pending and not self._unique_keys else ()
        flawed = (at for at, it in enumerate(self.records) if it.rejected and self.files[at].is_selected)
        return sorted({*self.pending, *rivals, *flawed})


def _is_whole(file: SourceFile, record: Record | None) -> bool:
    return record is not None and len(record.done) == count_sections(file.file)
