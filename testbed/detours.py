"""A way to HDFS and S3 on which every connection passes a proxy, those to DataNodes too."""

import re
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from testbed.proxy import Meddler, Proxy

_REDIRECT = re.compile(rb"(?<=Location: http://)[\w.-]+:(\d+)")


def _port(address: str) -> int:
    return int(address.rpartition(":")[2])


def _transfer_port_field(port: int) -> bytes:
    """As protobuf has it in a DatanodeID. Ports that the system picks all take three bytes."""
    return bytes([0x20, port & 0x7F | 0x80, port >> 7 & 0x7F | 0x80, port >> 14, 0x28])


class Detours(ExitStack):
    """`ready` describes a cluster with one NameNode. `conf` gets site files that lead through the proxies."""

    def __init__(
        self, ready: dict[str, Any], conf: Path, meddle: Meddler = lambda chunk, _: chunk, delay: float = 0
    ) -> None:
        super().__init__()
        self.conf, self._meddle, self._delay = conf, meddle, delay
        self._proxies: dict[int, Proxy] = {}
        self._lock = threading.Lock()
        self._fields = [
            (_transfer_port_field(port), _transfer_port_field(self._proxy(port).port))
            for port in map(_port, ready["datanodes"])
        ]
        rpc, web = (ready["namenodes"][0][name] for name in ("rpc", "http"))
        self._addresses = {
            rpc: self._proxy(_port(rpc), self._rpc).address,
            web: self._proxy(_port(web), self._web).address,
        }
        conf.mkdir(exist_ok=True)
        for file in Path(ready["conf_dir"]).glob("*-site.xml"):
            (conf / file.name).write_text(self.divert(file.read_text()))

    def divert(self, text: str) -> str:
        for address, proxied in self._addresses.items():
            text = text.replace(address, proxied)
        return text

    def endpoint(self, url: str) -> str:
        """For an HTTP server that names no other, such as S3's."""
        return f"http://{self._proxy(_port(url)).address}"

    def _proxy(self, port: int, meddle: Meddler | None = None) -> Proxy:
        with self._lock:
            if port not in self._proxies:
                made = Proxy(port, meddle or self._meddle, delay=self._delay)
                self._proxies[port] = self.enter_context(made)
            return self._proxies[port]

    def _rpc(self, chunk: bytes, is_answer: bool) -> bytes:
        for real, proxied in self._fields:
            chunk = chunk.replace(real, proxied) if is_answer else chunk.replace(proxied, real)
        return self._meddle(chunk, is_answer)

    def _web(self, chunk: bytes, is_answer: bool) -> bytes:
        chunk = _REDIRECT.sub(lambda found: self._proxy(int(found[1])).address.encode(), chunk)
        return self._meddle(chunk, is_answer)
