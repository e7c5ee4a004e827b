"""Hadoop's delegation tokens: the files that hold them, and their form in a URL."""

from __future__ import annotations

import base64
import io
import os
import tempfile
import threading
from collections.abc import Sequence
from functools import cache
from typing import IO, NamedTuple

from lakeferry.errors import OperationError, UsageError
from lakeferry.net.secrets import conceal

VARIABLE = "HADOOP_TOKEN_FILE_LOCATION"
HDFS = b"HDFS_DELEGATION_TOKEN"

_MAGIC = b"HDTS\0"


class Token(NamedTuple):
    identifier: bytes
    password: bytes
    kind: bytes
    service: bytes

    @classmethod
    def from_url(cls, text: str) -> Token:
        try:
            return _read_token(io.BytesIO(base64.urlsafe_b64decode(text + "==")))
        except ValueError:
            raise OperationError(
                "WebHDFS gave a delegation token that cannot be read. Check its address"
            ) from None

    def in_url(self) -> str:
        conceal(text := base64.urlsafe_b64encode(b"".join(map(_sized, self))).decode().rstrip("="))
        return text

    def __repr__(self) -> str:
        return f"Token({self.kind!r}, {self.service!r})"


def _number(value: int) -> bytes:
    size = -(-value.bit_length() // 8)
    return bytes([value]) if value < 128 else bytes([144 - size]) + value.to_bytes(size)


def _sized(data: bytes) -> bytes:
    return _number(len(data)) + data


def _read(stream: IO[bytes], size: int) -> bytes:
    if not 0 <= size < 1 << 20 or len(data := stream.read(size)) < size:
        raise ValueError
    return data


def _read_number(stream: IO[bytes]) -> int:
    (first,) = _read(stream, 1)
    return first if first < 128 else int.from_bytes(_read(stream, 144 - first))


def _read_token(stream: IO[bytes]) -> Token:
    return Token(*(_read(stream, _read_number(stream)) for _ in Token._fields))


def read_tokens(file: str) -> list[Token]:
    try:
        with open(file, "rb") as stream:
            if stream.read(len(_MAGIC)) != _MAGIC:
                raise ValueError
            # Each comes after an alias.
            pairs = [
                (_read(stream, _read_number(stream)), _read_token(stream))
                for _ in range(_read_number(stream))
            ]
    except OSError as error:
        raise UsageError(f"cannot read {file}, which {VARIABLE} names: {error.strerror}") from None
    except ValueError:
        raise UsageError(
            f"{file}, which {VARIABLE} names, is no token file in Hadoop's 'java' format"
        ) from None
    return [token for _, token in pairs]


def as_file(tokens: Sequence[Token]) -> bytes:
    entries = (_sized(token.service) + b"".join(map(_sized, token)) for token in tokens)
    return _MAGIC + _number(len(tokens)) + b"".join(entries) + _number(0)


_adopted: dict[bytes, Token] = {}
_adopting = threading.Lock()


def adopt(tokens: Sequence[Token]) -> None:
    """For an executor. The native client takes tokens only from a file, so it gets one that has no name on disk."""
    with _adopting:
        _adopted.update({token.service: token for token in tokens})
        with tempfile.TemporaryFile() as draft:
            draft.write(as_file(list(_adopted.values())))
            draft.flush()
            os.dup2(draft.fileno(), _descriptor())
        os.environ[VARIABLE] = f"/proc/self/fd/{_descriptor()}"


@cache
def _descriptor() -> int:
    return os.open(os.devnull, os.O_RDONLY)
