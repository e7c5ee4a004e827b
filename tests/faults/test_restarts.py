"""Metastores and Phoenix going away in mid-run.

The metastore itself keeps running. A forwarder in front of it closes its port and all its connections, which is
what a client sees of a restart. Phoenix's endpoint is really replaced.
"""

import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from lakeferry.hive.clients.thrift_client import ThriftClient
from lakeferry.phoenix.avatica.connection import Connection
from tests.support.faults import around
from tests.support.running import wait_until
from tests.support.warehouse import partitions

DOWN_SECONDS = 3
ROWS = [("a", "1"), ("b", "2")]


class Forwarder:
    def __init__(self, metastore):
        host, port = metastore.removeprefix("thrift://").split(":")
        self._behind, self._port, self._sockets = (host, int(port)), 0, []
        # As a load balancer does when nothing is left behind it.
        self.hangs_up = False
        self.open()
        self.address = f"thrift://127.0.0.1:{self._port}"

    def open(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def close(self):
        closing, self._sockets = self._sockets, []
        for it in closing:
            with it, suppress(OSError):
                it.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                if self.hangs_up:
                    near.close()
                    continue
                far = socket.create_connection(self._behind)
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    @staticmethod
    def _pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def forwarder(warehouse):
    warehouse.create(partitions={"1": b"a\n", "2": b"b\n"})
    forwarder = Forwarder(warehouse.hive.metastore)
    yield forwarder
    forwarder.close()


def once_at(monkeypatch, name, fault, *, answer_lost=False):
    """The list that is returned stays empty until the fault has struck."""
    struck = []

    def exchange(call, request, _):
        if request.name != name or struck:
            return call()
        struck.append(name)
        if answer_lost:
            call()
        fault()
        if answer_lost:
            raise ConnectionResetError
        return call()

    around(monkeypatch, ThriftClient, "_exchange", exchange)
    return struck


def test_a_metastore_that_is_away_for_seconds(warehouse, forwarder, monkeypatch):
    back = threading.Timer(DOWN_SECONDS, forwarder.open)
    struck = once_at(
        monkeypatch, "add_partitions_req", lambda: (forwarder.close(), back.start()), answer_lost=True
    )
    try:
        report = warehouse.replicated(source=forwarder.address, target=forwarder.address)
    finally:
        if struck:
            back.join()
    assert struck
    assert (partitions(report), warehouse.rows()) == ((2, 0, 0, 0), ROWS)


@pytest.mark.parametrize("first", ["is down", "hangs up", "dies"])
def test_the_next_metastore_of_a_list_takes_over(warehouse, forwarder, monkeypatch, first):
    struck = True
    if first == "is down":
        forwarder.close()
    elif first == "hangs up":
        forwarder.hangs_up = True
    else:
        struck = once_at(monkeypatch, "create_table", forwarder.close, answer_lost=True)
    both = f"{forwarder.address},{warehouse.hive.metastore}"
    report = warehouse.replicated(source=both, target=both)
    assert struck
    assert (partitions(report), warehouse.rows()) == ((2, 0, 0, 0), ROWS)


def test_a_phoenix_endpoint_that_is_away_for_seconds(loader, monkeypatch):
    url, commits, restarts = loader.phoenix.open_endpoint({}), itertools.count(), []
    monkeypatch.setattr("lakeferry.phoenix.sending.COMMIT_ROWS", 10)

    def is_up():
        with suppress(OSError), socket.create_connection(("127.0.0.1", int(url.rstrip("/").split(":")[2]))):
            return True
        return False

    def call(send, name, *_):
        # Rows have been sent by now, and are lost with the endpoint.
        if name == "Commit" and next(commits) == 3:
            restarts.append(pool.submit(loader.phoenix.restart_endpoint, down_seconds=DOWN_SECONDS, url=url))
            wait_until(lambda: not is_up())
        return send()

    around(monkeypatch, Connection, "_call", call)
    with ThreadPoolExecutor(1) as pool:
        report = loader.put(k=range(100)).loaded(target=url, workers=2)
    assert [it.result() for it in restarts] == [None]
    assert (report.rows.written, report.concurrency.retries > 0) == (100, True)
    assert loader.rows("k") == [(k,) for k in range(100)]
