"""HDFS over its own protocol, through hdfs-native."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from hdfs_native import (
    AclEntry,
    Client,
    FileReader,
    FileStatus,
    FileWriter,
    TrashNotEnabledError,
    WriteOptions,
)

from lakeferry.errors import (
    NotFoundError,
    NotServingError,
    OperationError,
    OverloadError,
    TransientError,
)
from lakeferry.hadoop import namenodes
from lakeferry.hadoop.addresses import base_name, parent
from lakeferry.net.retry import retrying
from lakeferry.stores.contract import Attributes, Chunks, Entry, NewFile, StoreSpec
from lakeferry.stores.hdfs.calls import Call, CannotDecode
from lakeferry.stores.hdfs.common import MILLISECOND, HadoopStore, nanoseconds

if TYPE_CHECKING:
    from lakeferry.stores.hdfs.web_client import WebClient

UNCHANGED_TIME = (1 << 64) - 1
# A port that is only a guess may well be behind a firewall that drops packets.
PROBE_TIMEOUT = 5.0
SETTLING_PAUSES = (0.005, 0.02, 0.05, 0.1, 0.3, 0.5, 1, 0)

_CLIENT_DEFAULTS = {
    # Otherwise a DataNode that stops fails every write on a cluster with no node to spare.
    "dfs.client.block.write.replace-datanode-on-failure.best-effort": "true",
}
_CLIENT_OVERRIDES = {
    # The client would retry a wrong port for three minutes. We retry ourselves, and can be stopped.
    "dfs.client.failover.max.attempts": "2",
    "dfs.client.failover.sleep.base.millis": "50",
    "dfs.client.failover.sleep.max.millis": "100",
}
_KEY_PROVIDER = "hadoop.security.key.provider.path"


class HdfsStore(HadoopStore):
    def __init__(self, spec: StoreSpec) -> None:
        super().__init__(spec)
        self.name = self.address("")
        self._has_seen_down = False
        self._finding_web = threading.Lock()
        self._found_web: list[WebClient | None] = []
        self._namenodes = namenodes.rpc_addresses(self.settings, spec.authority)
        self.has_standby = len(self._namenodes) > 1
        self.label = f"{self.name} ({', '.join(self._namenodes)})" if self.has_standby else self.name
        authority = spec.authority
        if len(self._namenodes) == 1:
            authority = "{}:{}".format(*namenodes.split_host(self._namenodes[0], namenodes.RPC_PORT))
        settings = _CLIENT_DEFAULTS | self.settings | _CLIENT_OVERRIDES
        # Any other key provider would keep the client from starting, even for files outside of zones.
        if not settings.get(_KEY_PROVIDER, "").startswith("kms://"):
            settings.pop(_KEY_PROVIDER, None)
        with Call(self, ""):
            # With no folder of its own, the client would read the site files of HADOOP_CONF_DIR's cluster.
            self._client = Client(f"hdfs://{authority}", settings, os.devnull)

    @property
    def web(self) -> WebClient | None:
        with self._finding_web:
            if not self._found_web:
                self._found_web.append(self._find_web())
            return self._found_web[0]

    def _find_web(self) -> WebClient | None:
        from lakeferry.stores.hdfs.web_client import WebClient

        scheme = namenodes.web_scheme(self.settings)
        known = namenodes.web_origins(self.settings, self.spec.authority, scheme)
        host = namenodes.split_host(self.spec.authority, 0)[0]
        origins = known or [f"{scheme}://{host}:{namenodes.WEB_PORTS[scheme]}"]
        try:
            probe = WebClient(
                origins, self.user, self.spec.timeout if known else PROBE_TIMEOUT, self.name, self.token
            )
            ask = partial(probe.call, "GET", "/", "GETFILESTATUS")
            root = (retrying(ask, threading.Event(), patient=False) if known else ask())["FileStatus"]
        except NotServingError:
            # A failover must not cost us WebHDFS for good. The native client says whether it was one.
            if known:
                self.stat("/")
                with suppress(OperationError):
                    ask()
                    return probe
            return None
        except OperationError:
            return None
        if known:
            return probe
        # A guess could have reached another cluster's NameNode on that host.
        ours = self.stat("/")
        same = ours is not None and ours.mtime == nanoseconds(root["modificationTime"])
        return WebClient(origins, self.user, self.spec.timeout, self.name, self.token) if same else None

    def why_unchecked(self) -> str:
        return (
            f"the WebHDFS server of {self.name} was not found or refused us. Give site files that set "
            "dfs.namenode.http-address (--source-conf, --target-conf or HADOOP_CONF_DIR)"
        )

    def endpoints(self) -> set[tuple[str, int]]:
        return {namenodes.resolved(address) for address in self._namenodes}

    def status(self, path: str) -> Entry:
        with Call(self, path):
            return _entry(self._client.get_file_info(path))

    def list(self, path: str, starting: str = "", *, follow_links: bool = False) -> Iterator[Entry]:
        call = Call(self, path)
        with call:
            statuses = self._client.list_status(path)
        while True:
            with call:
                status = next(statuses, None)
            if status is None:
                return
            if (entry := _entry(status)).name.startswith(starting):
                yield entry

    def _open(self, path: str, end: int) -> FileReader:
        """A closed file's last block cannot be read until a DataNode has reported it, which takes a moment."""
        for pause in SETTLING_PAUSES:
            with Call(self, path):
                reader = self._client.read(path)
                if len(reader) >= end or len(reader) >= self._client.get_file_info(path).length:
                    break
            time.sleep(pause)
        return reader

    def read(self, path: str, offset: int, size: int, version: str | None = None) -> Chunks:
        done = 0
        try:
            for chunk in self._read_natively(path, offset, size):
                done += len(chunk)
                yield chunk
        except CannotDecode:
            if self.web is None:
                raise
            yield from self.web.download(path, offset + done, size - done)

    def _read_natively(self, path: str, offset: int, size: int) -> Chunks:
        reader = self._open(path, offset + size)
        # Reading past the end is a panic.
        size = min(size, len(reader) - offset)
        if size <= 0:
            return
        call = Call(self, path, moves_data=True)
        with call:
            stream = reader.read_range_stream(offset, size)
        while True:
            with call:
                chunk = next(stream, None)
            if chunk is None:
                return
            yield chunk

    def write(self, path: str, chunks: Iterable[bytes], file: NewFile) -> None:
        if file.erasure_coding:
            self.write_coded(path, chunks, file)
            return
        # The native client cannot ask for another DataNode in place of one that is down.
        if (self._has_seen_down and self.web and self.web.down.current()) or not self._write_natively(
            path, chunks, file
        ):
            web = self.require_web(f"{self.address(parent(path))} is erasure-coded, and files written there")
            self.make_directory(parent(path))
            self.write_by_web(web, path, chunks, file)

    def _write_natively(self, path: str, chunks: Iterable[bytes], file: NewFile) -> bool:
        """False, with no chunk taken and no file left, where that would give wrong parity."""
        writer = self._create(path, file)
        close, call = writer.close, Call(self, path, moves_data=True)
        # Or the wrapper's finaliser would close it again.
        writer.close = lambda: None  # type: ignore[method-assign]

        def abandon() -> None:
            # There is no abort: closing would keep the half file. Once it is deleted, closing fails at once.
            with suppress(OperationError):
                self.remove(path)
                with call:
                    close()

        try:
            if self.needs_web.get(parent(path), lambda: self._gets_wrong_parity(path)):
                abandon()
                return False
            for chunk in chunks:
                with call:
                    writer.write(chunk)
            with call:
                close()
        except BaseException as error:
            down = (
                self._down_in_pipeline(path)
                if isinstance(error, OverloadError) and not error.at_source
                else []
            )
            abandon()
            if down:
                raise TransientError(f"{self.address(path)}: DataNode {', '.join(down)} is down") from None
            if isinstance(error, NotFoundError) and path in str(error):
                raise TransientError(f"{self.address(path)} was removed while it was written") from None
            raise
        return True

    def _create(self, path: str, file: NewFile) -> FileWriter:
        block_size, replication, mode = self.creation(path, file)
        options = WriteOptions(block_size, replication, mode, overwrite=True, create_parent=False)
        try:
            with Call(self, path):
                return self._client.create(path, options)
        except NotFoundError:
            # Parents that a file brings into being would take the mode of the directory above them.
            self.make_directory(parent(path))
            with Call(self, path):
                return self._client.create(path, options)

    def _gets_wrong_parity(self, path: str) -> bool:
        """The native client encodes every policy as Reed-Solomon. A policy of unknown name is not risked."""
        with Call(self, path):
            # A coded file reports one replica, and only a coded file refuses to be given that number.
            if self._client.get_file_info(path).replication != 1 or self._client.set_replication(path, 1):
                return False
        return not re.match(r"RS-\d", self.erasure_coding(path) or "")

    def _down_in_pipeline(self, path: str) -> Sequence[str]:
        """The errors of a node that is down and of one that is overrun read alike, so each is tried."""
        try:
            if (web := self.web) is None:
                return []
            found = web.call("GET", path, "GET_BLOCK_LOCATIONS", length=1)["LocatedBlocks"]
        except OperationError:
            return []
        by_name = self.settings.get("dfs.client.use.datanode.hostname", "").lower() == "true"
        nodes = (found.get("lastLocatedBlock") or {}).get("locations", ())
        places = [(node["hostName" if by_name else "ipAddr"], node["xferPort"]) for node in nodes]
        down = [f"{host}:{port}" for host, port in places if web.down.probe(host, port)]
        self._has_seen_down |= bool(down)
        return down

    def append(self, path: str, chunks: Iterable[bytes]) -> None:
        # Asked of the file, which keeps its policy when it is moved.
        if self._gets_wrong_parity(path):
            raise OperationError(
                f"{self.address(path)} cannot be appended to under its erasure coding policy"
            )
        with Call(self, path):
            writer = self._client.append(path)
        call = Call(self, path, moves_data=True)
        try:
            for chunk in chunks:
                with call:
                    writer.write(chunk)
        finally:
            close, writer.close = writer.close, lambda: None  # type: ignore[method-assign]
            with call:
                close()

    def rename(self, path: str, new_path: str, *, is_dir: bool = False) -> None:
        with Call(self, new_path):
            self._client.rename(path, new_path, overwrite=True)

    def make_directory(self, path: str) -> None:
        mode = self.masked(0o777, parent(path))
        with Call(self, path):
            self._client.mkdirs(path, mode, create_parent=True)

    def make_private_directory(self, path: str) -> None:
        with Call(self, path):
            self._client.mkdirs(path, 0o700, create_parent=True)

    def remove(self, path: str, *, is_dir: bool = False) -> None:
        with Call(self, path):
            self._client.delete(path, recursive=is_dir)

    def trash(self, path: str, *, is_dir: bool = False) -> None:
        with suppress(NotFoundError), Call(self, path), suppress(TrashNotEnabledError):
            self._client.trash(path)
            return
        if self.client_wants_trash():
            home = self.settings.get("dfs.user.home.dir.prefix", "/user")
            self.move_to_trash(path, f"{home}/{self.user}/.Trash")
        else:
            self.remove(path, is_dir=is_dir)

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        mtime, atime, owner, group, mode, replication, acl, *_ = attributes
        self.set_by_web(path, attributes)
        with Call(self, path):
            if replication:
                self._client.set_replication(path, replication)
            # `is_same_store` tells clusters apart by the mtime of their roots.
            if mtime is not None and path != "/":
                accessed = UNCHANGED_TIME if atime is None else max(0, atime // MILLISECOND)
                self._client.set_times(path, max(0, mtime // MILLISECOND), accessed)
            if acl:
                self._client.remove_acl(path)
                self._client.set_acl(path, [_acl_entry(text) for text in acl])
            if mode is not None:
                self._client.set_permission(path, mode & 0o1777)
            if owner or group:
                self._client.set_owner(path, owner, group)

    def acl(self, path: str) -> tuple[str, ...]:
        with Call(self, path):
            status = self._client.get_acl_status(path)
        return self.full_acl(
            status.permission,
            [
                f"{'default:' * (entry.scope == 'default')}{entry.type}:{entry.name or ''}:{entry.permissions}"
                for entry in status.entries
            ],
        )


def _entry(status: FileStatus) -> Entry:
    is_dir = status.isdir
    return Entry(
        base_name(status.path),
        is_dir,
        status.length,
        nanoseconds(status.modification_time),
        None,
        status.owner,
        status.group,
        status.permission & 0o1777,
        None if is_dir else status.replication,
        None if is_dir else status.blocksize,
        nanoseconds(status.access_time),
    )


def _acl_entry(text: str) -> AclEntry:
    kind, name, permissions = cast(Any, text.removeprefix("default:").split(":"))
    return AclEntry(kind, "default" if text.startswith("default:") else "access", permissions, name or None)
