"""HDFS over HTTP."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from lakeferry.hadoop import namenodes
from lakeferry.hadoop.addresses import base_name, parent
from lakeferry.stores.contract import Attributes, Chunks, Entry, NewFile, StoreSpec
from lakeferry.stores.hdfs.common import MILLISECOND, HadoopStore, nanoseconds
from lakeferry.stores.hdfs.web_client import WebClient


class WebHdfsStore(HadoopStore):
    # HTTP carries no CRC of its own, so every file with content is compared with its checksum.
    checksum_from = 1

    def __init__(self, spec: StoreSpec) -> None:
        super().__init__(spec)
        scheme = "https" if spec.scheme == "swebhdfs" else "http"
        if namenodes.service_suffixes(self.settings, spec.authority):
            origins = namenodes.web_origins(self.settings, spec.authority, scheme)
        else:
            host, port = namenodes.split_host(spec.authority, namenodes.WEB_PORTS[scheme])
            origins = [f"{scheme}://{host}:{port}"]
        self._web = WebClient(origins, self.user, spec.timeout, self.address(""), self.token)

    @property
    def web(self) -> WebClient:
        return self._web

    def endpoints(self) -> set[tuple[str, int]]:
        return {namenodes.resolved(origin.partition("://")[2]) for origin in self._web.origins}

    def status(self, path: str) -> Entry:
        return _entry(base_name(path), self._web.call("GET", path, "GETFILESTATUS")["FileStatus"])

    def list(self, path: str, starting: str = "", *, follow_links: bool = False) -> Iterator[Entry]:
        after = None
        while True:
            page = self._web.call("GET", path, "LISTSTATUS_BATCH", startAfter=after)["DirectoryListing"]
            for status in page["partialListing"]["FileStatuses"]["FileStatus"]:
                after = status["pathSuffix"]
                if after.startswith(starting):
                    yield _entry(after, status)
            if not page["remainingEntries"]:
                return

    def read(self, path: str, offset: int, size: int, version: str | None = None) -> Chunks:
        if size:
            yield from self._web.download(path, offset, size)

    def write(self, path: str, chunks: Iterable[bytes], file: NewFile) -> None:
        if file.erasure_coding:
            self.write_coded(path, chunks, file)
            return
        # Parents that a file brings into being would take the mode of the directory above them.
        self.make_directory(parent(path))
        self.write_by_web(self._web, path, chunks, file)

    def append(self, path: str, chunks: Iterable[bytes]) -> None:
        self._web.upload(path, chunks, "APPEND")

    def rename(self, path: str, new_path: str, *, is_dir: bool = False) -> None:
        self._web.call("PUT", path, "RENAME", destination=new_path, renameoptions="OVERWRITE")

    def make_directory(self, path: str) -> None:
        self._web.call("PUT", path, "MKDIRS", permission=f"{self.masked(0o777, parent(path)):o}")

    def make_private_directory(self, path: str) -> None:
        self._web.call("PUT", path, "MKDIRS", permission="700")

    def remove(self, path: str, *, is_dir: bool = False) -> None:
        self._web.call("DELETE", path, "DELETE", recursive=str(is_dir).lower())

    def trash(self, path: str, *, is_dir: bool = False) -> None:
        if self.server_defaults.get("trashInterval") or self.client_wants_trash():
            self.move_to_trash(path, self._web.call("GET", path, "GETTRASHROOT")["Path"])
        else:
            self.remove(path, is_dir=is_dir)

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        mtime, atime, owner, group, mode, replication, acl, *_ = attributes
        put = partial(self._web.call, "PUT", path)
        self.set_by_web(path, attributes)
        if replication:
            put("SETREPLICATION", replication=replication)
        # `is_same_store` tells clusters apart by the mtime of their roots.
        if mtime is not None and path != "/":
            accessed = -1 if atime is None else max(0, atime // MILLISECOND)
            put("SETTIMES", modificationtime=max(0, mtime // MILLISECOND), accesstime=accessed)
        if acl:
            put("REMOVEACL")
            put("SETACL", aclspec=",".join(acl))
        if mode is not None:
            put("SETPERMISSION", permission=f"{mode & 0o1777:o}")
        if owner or group:
            put("SETOWNER", owner=owner, group=group)

    def acl(self, path: str) -> tuple[str, ...]:
        status = self._web.call("GET", path, "GETACLSTATUS")["AclStatus"]
        return self.full_acl(int(status["permission"], 8), status["entries"])


def _entry(name: str, status: dict[str, Any]) -> Entry:
    is_dir = status["type"] == "DIRECTORY"
    return Entry(
        name,
        is_dir,
        status["length"],
        nanoseconds(status["modificationTime"]),
        None,
        status["owner"],
        status["group"],
        int(status["permission"], 8) & 0o1777,
        None if is_dir else status["replication"],
        None if is_dir else status["blockSize"],
        nanoseconds(status["accessTime"]),
    )
