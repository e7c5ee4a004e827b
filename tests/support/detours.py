"""A way to HDFS and S3 on which every connection passes a proxy, those to DataNodes too."""

import re
import threading
from contextlib import ExitStack

from testbed.proxy import Proxy

_REDIRECT = re.compile(rb"(?<=Location: http://)[\w.-]+:(\d+)")


def _port(address):
    return int(address.rpartition(":")[2])


def _transfer_port_field(port):
    """As protobuf has it in a DatanodeID. Ports that the system picks all take three bytes."""
    return bytes([0x20, port & 0x7F | 0x80, port >> 7 & 0x7F | 0x80, port >> 14, 0x28])


class Detours(ExitStack):
    def __init__(self, cluster, minio, conf, meddle):
        super().__init__()
        self._meddle = meddle
        self._proxies, self._lock = {}, threading.Lock()
        self._fields = [
            (_transfer_port_field(port), _transfer_port_field(self._proxy(port).port))
            for port in map(_port, cluster.ready["datanodes"])
        ]
        self.env = minio.env | {"AWS_ENDPOINT_URL": f"http://{self._proxy(_port(minio.endpoint)).address}"}
        self._addresses = {
            cluster.uri.partition("://")[2]: self._proxy(_port(cluster.uri), self._rpc).address,
            cluster.http: self._proxy(_port(cluster.http), self._web).address,
        }
        self.conf = conf
        conf.mkdir()
        for file in cluster.conf_dir.glob("*-site.xml"):
            (conf / file.name).write_text(self.divert(file.read_text()))

    def divert(self, text):
        for address, proxied in self._addresses.items():
            text = text.replace(address, proxied)
        return text

    def _proxy(self, port, meddle=None):
        with self._lock:
            if port not in self._proxies:
                self._proxies[port] = self.enter_context(Proxy(port, meddle or self._meddle))
            return self._proxies[port]

    def _rpc(self, chunk, is_answer):
        for real, proxied in self._fields:
            chunk = chunk.replace(real, proxied) if is_answer else chunk.replace(proxied, real)
        return self._meddle(chunk, is_answer)

    def _web(self, chunk, is_answer):
        chunk = _REDIRECT.sub(lambda found: self._proxy(int(found[1])).address.encode(), chunk)
        return self._meddle(chunk, is_answer)
