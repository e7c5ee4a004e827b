"""Parquet files, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakeferry.hive.model.types import Field
from lakeferry.phoenix.reading.conforming import conform
from lakeferry.phoenix.reading.contract import BATCH_ROWS, Batch, Section
from lakeferry.phoenix.reading.parquet_clock import ParquetClock, writer_of
from lakeferry.phoenix.reading.shapes import BATCH_BYTES, hive_type, positions
from lakeferry.phoenix.reading.source import Source

# Shared by the columns that are read.
BUFFER_BYTES = 16 << 20
# Dictionaries hide how large rows are, so a few are read to find out.
TRIAL_ROWS = 50


def _open(source: Source, unit: str = "s", metadata: Any = None, columns: int = 1) -> Any:
    return pq.ParquetFile(
        source.opened(),
        metadata=metadata,
        buffer_size=min(max(BUFFER_BYTES // max(columns, 1), 64 << 10), 1 << 20),
        pre_buffer=False,
        coerce_int96_timestamp_unit=unit,
        page_checksum_verification=True,
    )


def describe(source: Source) -> list[Field]:
    file = _open(source)
    binary = "string" if writer_of(file.metadata) == "Impala" else "binary"
    return [Field(field.name, hive_type(field.type, binary)) for field in file.schema_arrow]


def read(source: Source, section: Section, fields: Sequence[Field], time_zone: str | None) -> Iterator[Batch]:
    file = _open(source)
    metadata, schema = file.metadata, file.schema_arrow
    clock = ParquetClock(metadata, time_zone)
    by_position = [name for name, _ in section.file.format.columns][: len(schema)]
    places = positions(fields, by_position or schema.names)

    owners = [at for at, field in enumerate(schema) for _ in range(_leaf_count(field.type))]
    wanted = sorted({at for at in places if at is not None})
    int96 = {at for leaf, at in enumerate(owners) if metadata.schema.column(leaf).physical_type == "INT96"}
    twice = [at for at in wanted if at in int96]
    readings = [
        _Reading(source, metadata, "s", wanted, owners),
        _Reading(source, metadata, "ns", twice, owners),
    ]
    for group in range(metadata.num_row_groups):
        if not section.start <= _start(metadata.row_group(group), source.size) < section.end:
            continue
        for reading in readings:
            reading.begin(group)
        left, row_bytes = metadata.row_group(group).num_rows, 0
        while left > 0:
            if not row_bytes:
                row_bytes = readings[0].trial(min(left, TRIAL_ROWS))
            count = min(left, BATCH_ROWS, max(1, BATCH_BYTES // row_bytes))
            values, twins = (reading.take(count) for reading in readings)
            yield conform(fields, [(values.get(at), twins.get(at)) for at in places], count, clock)
            left -= count
            row_bytes = sum(array.nbytes for array in values.values()) // count + 1


def _leaf_count(arrow: pa.DataType) -> int:
    if isinstance(arrow, pa.BaseExtensionType):
        return _leaf_count(arrow.storage_type)
    return sum(_leaf_count(arrow.field(at).type) for at in range(arrow.num_fields)) or 1


def _start(group: Any, file_size: int) -> int:
    """Always inside the file, so that no damage can leave a row group to no section."""
    offset: int = group.column(0).data_page_offset if group.num_columns else 0
    return min(max(offset, 0), file_size - 1)


class _Reading:
    """Some columns of a row group, in runs of any length."""

    def __init__(
        self, source: Source, metadata: Any, unit: str, columns: list[int], owners: list[int]
    ) -> None:
        self._columns = columns
        chosen = set(columns)
        self._leaves = [leaf for leaf, at in enumerate(owners) if at in chosen]
        self._reader: Any = _open(source, unit, metadata, len(self._leaves)).reader if columns else None
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._held: list[pa.RecordBatch] = []
        self._group = 0

    def begin(self, group: int) -> None:
        self._group, self._batches, self._held = group, None, []

    def trial(self, count: int) -> int:
        """The bytes in a row."""
        self._hold(count)
        return sum(int(batch.nbytes) for batch in self._held) // count + 1

    def take(self, count: int) -> dict[int | None, pa.Array]:
        if not self._columns:
            return {}
        self._hold(count)
        held = pa.concat_batches(self._held) if len(self._held) > 1 else self._held[0]
        self._held = [held.slice(count)] if len(held) > count else []
        return dict(zip(self._columns, held.slice(0, count).columns, strict=True))

    def _hold(self, count: int) -> None:
        while self._columns and (missing := count - sum(map(len, self._held))) > 0:
            if self._batches is None:
                self._batches = self._reader.iter_batches(missing, [self._group], self._leaves, False)
            self._reader.set_batch_size(missing)
            batch = next(self._batches, None)
            if batch is None or not len(batch):
                raise ValueError("a row group has fewer rows than it claims")
            self._held.append(batch)
