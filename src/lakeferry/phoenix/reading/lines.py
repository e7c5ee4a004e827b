"""The lines of a text file, as Hadoop's line reader finds them."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from lakeferry.errors import OperationError
from lakeferry.phoenix.reading.blocks import unpack
from lakeferry.phoenix.reading.contract import Section
from lakeferry.phoenix.reading.source import Source

BLOCK_BYTES = 2 << 20
PROBE_BYTES = 64 << 10
LONGEST_LINE = 64 << 20

_STREAMS = {".gz": "gzip", ".deflate": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_FRAMED = {".snappy": "snappy", ".lz4": "lz4"}
_LZO = (".lzo", ".lzo_deflate")
_LINE_END = re.compile(rb"\r\n?|\n")


def read_lines(source: Source, section: Section, header: int, footer: int) -> Iterator[pa.Array]:
    suffix = PurePosixPath(section.file.place.path).suffix
    if suffix in _LZO:
        raise OperationError("text compressed with LZO cannot be read. Rewrite the table as Parquet or ORC")
    is_whole = header or footer or suffix in _STREAMS or suffix in _FRAMED
    if section.start >= section.end or (is_whole and section.start):
        return
    start, end = (0, source.size) if is_whole else (_line_start(source, at) for at in section[1:])
    if suffix in _STREAMS:
        stream = pa.CompressedInputStream(pa.PythonFile(source.opened(), "r"), _STREAMS[suffix])
        blocks: Iterator[bytes] = iter(lambda: stream.read(BLOCK_BYTES), b"")
    elif suffix in _FRAMED:
        blocks = _unframed(source, _FRAMED[suffix])
    else:
        blocks = (source.read(at, min(BLOCK_BYTES, end - at)) for at in range(start, end, BLOCK_BYTES))
    held = pa.array([], pa.binary())
    for number, text in enumerate(_whole_lines(blocks)):
        if not number and not start:
            text = text.removeprefix(codecs.BOM_UTF8)
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = pc.split_pattern(pa.array([text], pa.binary()), b"\n").values
        if not lines[-1].as_py():
            lines = lines[:-1]
        lines, header = lines[header:], max(0, header - len(lines))
        if footer:
            lines = pa.concat_arrays([held, lines])
            lines, held = lines[:-footer], lines[-footer:]
        yield lines


def _line_start(source: Source, position: int) -> int:
    """Where the first line at or after this position begins."""
    if not 0 < position < source.size:
        return min(position, source.size)
    for at in range(position - 1, source.size, PROBE_BYTES):
        found = _LINE_END.search(source.read(at, PROBE_BYTES + 1))
        if found and found.start() < PROBE_BYTES:
            return at + found.end()
    return source.size


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        rest += block
        # A last \r waits, since \n may follow.
        if cut := max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1:
            yield rest[:cut]
            rest = rest[cut:]
        if len(rest) > LONGEST_LINE:
            raise OperationError(f"a line is longer than {LONGEST_LINE >> 20} MiB")
    if rest:
        yield rest


def _unframed(source: Source, codec: str) -> Iterator[bytes]:
    """Hadoop's frames: the size of a block when unpacked, then its pieces, each after its own size."""
    stream = pa.BufferedInputStream(pa.PythonFile(source.opened(), "r"), BLOCK_BYTES)

    def exactly(size: int) -> bytes:
        data: bytes = stream.read(min(size, LONGEST_LINE))
        if len(data) != size:
            raise ValueError("it ends within a compressed block")
        return data

    while first := stream.read(1):
        left = int.from_bytes(first + exactly(3))
        while left > 0:
            piece = unpack(codec, exactly(int.from_bytes(exactly(4))), min(left, LONGEST_LINE))
            left -= len(piece)
            yield piece
