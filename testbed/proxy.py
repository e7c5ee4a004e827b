"""A TCP proxy on loopback that cuts, delays and stalls connections."""

import queue
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Self

HOST = "127.0.0.1"
CHUNK = 1 << 18
CHUNKS_IN_FLIGHT = 64

# Gets each chunk, and whether the server sent it. Returns what to pass on, or raises Cut or Stall.
Meddler = Callable[[bytes, bool], bytes]


class Cut(Exception):
    """Passes `last` on, and ends the connection: with a reset, or as if all were well."""

    def __init__(self, last: bytes = b"", *, reset: bool = False) -> None:
        self.last = last
        self.reset = reset


class Stall(Exception):
    """Passes nothing more in this direction, and leaves the connection open."""


class Proxy:
    """Listens at `address` for the server on the loopback `port`. Bytes take `delay` seconds each way."""

    def __init__(
        self, port: int, meddle: Meddler | None = None, listen_at: int = 0, delay: float = 0
    ) -> None:
        self._upstream = (HOST, port)
        self._meddle = meddle
        self._delay = delay
        self._listener = socket.create_server((HOST, listen_at))
        self._sockets = {self._listener}
        self.port: int = self._listener.getsockname()[1]
        self.address = f"{HOST}:{self.port}"
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def close(self) -> None:
        _shut(self._listener)
        self._accepting.join()
        for connection in list(self._sockets):
            _shut(connection)
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self._sockets.add(client)
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self._upstream) as server:
            self._sockets.add(server)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=self._pump, args=(server, client, True), daemon=True)
            answers.start()
            self._pump(client, server, False)
            answers.join()
            self._sockets.discard(server)
        self._sockets.discard(client)

    def _chunks(self, sender: socket.socket, is_answer: bool) -> Iterator[bytes]:
        received = iter(partial(sender.recv, CHUNK), b"")
        if not self._delay:
            yield from received
            return
        in_flight: queue.Queue[tuple[float, bytes] | None] = queue.Queue(CHUNKS_IN_FLIGHT)
        # The client saw its connection accepted at once, and has yet to pay that round trip.
        earliest = time.monotonic() + (0 if is_answer else 2 * self._delay)

        def receive() -> None:
            with suppress(OSError):
                for chunk in received:
                    in_flight.put((max(earliest, time.monotonic()) + self._delay, chunk))
            in_flight.put(None)

        threading.Thread(target=receive, daemon=True).start()
        for due, chunk in iter(in_flight.get, None):
            time.sleep(max(0, due - time.monotonic()))
            yield chunk

    def _pump(self, sender: socket.socket, receiver: socket.socket, is_answer: bool) -> None:
        try:
            try:
                for chunk in self._chunks(sender, is_answer):
                    receiver.sendall(self._meddle(chunk, is_answer) if self._meddle else chunk)
                receiver.shutdown(socket.SHUT_WR)
                return
            except Stall:
                return
            except Cut as cut:
                receiver.sendall(cut.last)
                if cut.reset:
                    for end in (sender, receiver):
                        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                        # Wakes the other pump without a goodbye, so that closing sends the reset.
                        end.shutdown(socket.SHUT_RD)
                    return
        except OSError:
            pass
        _shut(sender)
        _shut(receiver)


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
