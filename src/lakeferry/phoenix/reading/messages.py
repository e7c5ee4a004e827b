"""As much of Protocol Buffers as ORC's footers need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for shift in range(0, 70, 7):
        number |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return number, at
    raise ValueError("a number has no end")


def _packed(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _packed(number >> 7)


def encode(fields: Mapping[int, int | Sequence[int | bytes]]) -> bytes:
    pieces = []
    for tag, values in fields.items():
        for value in [values] if isinstance(values, int) else values:
            if isinstance(value, int):
                pieces += [_packed(tag << 3), _packed(value)]
            else:
                pieces += [_packed(tag << 3 | 2), _packed(len(value)), value]
    return b"".join(pieces)


class Message:
    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, list[int]] = {}
        self._strings: dict[int, list[bytes]] = {}
        at = 0
        while at < len(data):
            key, at = varint(data, at)
            tag, form = divmod(key, 8)
            if form == 0:
                number, at = varint(data, at)
                self._numbers.setdefault(tag, []).append(number)
            elif form == 2:
                size, at = varint(data, at)
                self._strings.setdefault(tag, []).append(data[at : at + size])
                at += size
            else:
                at += {1: 8, 5: 4}[form]

    def number(self, tag: int) -> int:
        return self._numbers.get(tag, [0])[-1]

    def numbers(self, tag: int) -> list[int]:
        found = list(self._numbers.get(tag, []))
        packed, at = b"".join(self.strings(tag)), 0
        while at < len(packed):
            number, at = varint(packed, at)
            found.append(number)
        return found

    def strings(self, tag: int) -> list[bytes]:
        return self._strings.get(tag, [])

    def message(self, tag: int) -> Message:
        return Message(b"".join(self.strings(tag)))

    def messages(self, tag: int) -> list[Message]:
        return [Message(data) for data in self.strings(tag)]
