"""What HDFS does the same over either protocol. Most of it needs WebHDFS, which the native client lacks."""

from __future__ import annotations

import base64
import getpass
import os
import re
import threading
import time
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from lakeferry.errors import NotFoundError, OperationError, StillOpenError, TransientError
from lakeferry.hadoop.addresses import join, parent
from lakeferry.net.retry import retrying
from lakeferry.stores import posix
from lakeferry.stores.contract import (
    UNAVAILABLE,
    Abilities,
    Assembly,
    Attributes,
    Checksum,
    Entry,
    NewFile,
    Original,
    Part,
    Store,
    StoreSpec,
    not_utf8,
)
from lakeferry.stores.hdfs.delegation import SENT_TOKEN, find_token
from lakeferry.stores.hdfs.directory_facts import DirectoryFacts
from lakeferry.units import MIB, parse_size

if TYPE_CHECKING:
    from lakeferry.stores.hdfs.web_client import WebClient

MILLISECOND = 1_000_000
# A NameNode refuses a request line of over 64 KiB, and gateways in front of it often refuse 8.
CONCAT_QUERY_BYTES = 6000
# Seconds for which we remember whether a directory has a default ACL.
ACL_MEMORY = 2
# Seconds. A token lasts a day by default, and a new one needs no renewer.
TOKEN_USED_FOR = 3600
_LATEST_TIME = ((1 << 63) - 1) // MILLISECOND


def nanoseconds(milliseconds: int) -> int:
    return min(milliseconds, _LATEST_TIME) * MILLISECOND


class HadoopStore(Store):
    abilities = Abilities(
        frozenset(
            {"mtime", "atime", "owner", "group", "mode", "acl", "xattr", "raw-xattr"}
            | {"replication", "block-size", "erasure-coding"}
        ),
        checksums=True,
        time_step=MILLISECOND,
    )
    # Smaller files are covered by the CRCs on their packets alone.
    checksum_from = MIB

    def __init__(self, spec: StoreSpec) -> None:
        super().__init__(spec)
        self.settings = dict(spec.settings)
        self.user = self.settings.get("env.HADOOP_USER_NAME") or getpass.getuser()
        self.token = find_token(self.settings, spec.authority)
        self._delegated = lru_cache(maxsize=1)(self._delegate)
        self._has_default_acl = lru_cache(maxsize=1024)(self._ask_for_default_acl)
        self._directories: DirectoryFacts[Mapping[str, Any]] = DirectoryFacts()
        self.needs_web: DirectoryFacts[bool] = DirectoryFacts()
        mask = self.settings.get("fs.permissions.umask-mode", "")
        self.umask = int(mask, 8) if mask and set(mask) <= set("01234567") else 0o022

    @property
    @abstractmethod
    def web(self) -> WebClient | None: ...

    @abstractmethod
    def endpoints(self) -> set[tuple[str, int]]:
        """The resolved addresses of its NameNodes."""

    @abstractmethod
    def status(self, path: str) -> Entry: ...

    def stat(self, path: str) -> Entry | None:
        try:
            return self.status(path)
        except OperationError as error:
            # A path below a file is reported as a lack of permission.
            if isinstance(error, NotFoundError) or "is not a directory" in str(error):
                return None
            raise

    def delegated_spec(self) -> StoreSpec:
        is_secured = self.settings.get("hadoop.security.authentication", "").lower() == "kerberos"
        return (
            self._delegated(int(time.monotonic() / TOKEN_USED_FOR)) if is_secured or self.token else self.spec
        )

    def _delegate(self, period: int) -> StoreSpec:
        if self.token:
            text = self.token.in_url()
        else:
            web = self.require_web("delegation tokens for executors")
            answer = retrying(lambda: web.call("GET", "/", "GETDELEGATIONTOKEN"), threading.Event())
            text = answer["Token"]["urlString"]
        return replace(self.spec, settings=(*self.spec.settings, (SENT_TOKEN, text)))

    def require_web(self, purpose: str) -> WebClient:
        if self.web is None:
            raise OperationError(f"{purpose} need WebHDFS, but {self.why_unchecked()}")
        return self.web

    def is_same_store(self, other: Store) -> bool:
        if not isinstance(other, HadoopStore):
            return False
        if self.endpoints() & other.endpoints():
            return True
        # One cluster has many addresses. Two hardly ever changed their root in the same millisecond.
        mine, theirs = self.stat("/"), other.stat("/")
        return bool(mine and theirs and mine.mtime and mine.mtime == theirs.mtime)

    def is_frozen(self, path: str) -> bool:
        return "/.snapshot/" in path

    def objection(self, relative: str) -> str | None:
        if ":" in relative:
            return "HDFS cannot hold a name with a colon. Rename or exclude it"
        if "/.snapshot/" in f"/{relative}/":
            return "HDFS reserves the name .snapshot. Rename or exclude it"
        return not_utf8(relative) or super().objection(relative)

    @cached_property
    def server_defaults(self) -> Mapping[str, Any]:
        return self.web.call("GET", "/", "GETSERVERDEFAULTS")["FsServerDefaults"] if self.web else {}

    @cached_property
    def _configured_block_size(self) -> int | None:
        size = self.settings.get("dfs.blocksize")
        return parse_size(size, "dfs.blocksize") if size else None

    def default_block_size(self) -> int | None:
        return self._configured_block_size or self.server_defaults.get("blockSize")

    def creation(self, path: str, file: NewFile) -> tuple[int | None, int | None, int]:
        """Block size, replication and mode. The client's settings outrank the server's, as in Hadoop."""
        configured = self.settings.get("dfs.replication", "")
        return (
            file.block_size or self._configured_block_size,
            file.replication or (int(configured) if configured.isdecimal() else None),
            self.masked(0o666, parent(path)) if file.mode is None else (file.mode & 0o1777) | 0o600,
        )

    def masked(self, mode: int, directory: str) -> int:
        """The mode for something new in `directory`. A default ACL there takes the place of the umask."""
        inherits = self.settings.get("dfs.namenode.posix.acl.inheritance.enabled", "").lower() != "false"
        moment = int(time.monotonic() / ACL_MEMORY)
        return mode if inherits and self._has_default_acl(directory, moment) else mode & ~self.umask

    def _ask_for_default_acl(self, directory: str, moment: int) -> bool:
        try:
            return any(entry.startswith("default:") for entry in self.acl(directory))
        except NotFoundError:
            return directory != "/" and self._has_default_acl(parent(directory), moment)
        except TransientError:
            raise
        except OperationError:
            return False  # ACLs are off, or the write is about to fail for the same reason.

    def is_open(self, path: str, entry: Entry, *, suspect: bool = False) -> bool | None:
        # An open file is listed up to its last finished block, and reads that far without complaint.
        if not (suspect or entry.size % (entry.block_size or 1) == 0):
            return False
        if self.web is None:
            return None
        answer = self.web.call("GET", path, "GET_BLOCK_LOCATIONS", length=1)
        return bool(answer["LocatedBlocks"]["isUnderConstruction"])

    def checksum_kinds(self, entry: Entry, *, written: bool) -> tuple[str, ...]:
        if entry.size < self.checksum_from:
            return ()
        if self.web is None:
            return UNAVAILABLE
        return (f"blocks:{entry.block_size or self.default_block_size() or 128 * MIB}",)

    def checksum(self, path: str, entry: Entry) -> Checksum | None:
        if self.web is None:
            return None
        try:
            answer = self.web.call("GET", path, "GETFILECHECKSUM")["FileChecksum"]
        except OperationError as error:
            if "under construction" in str(error):
                raise StillOpenError("it is still open for writing") from None
            raise
        # The digest follows four bytes of CRC size and eight of CRCs in a block.
        return Checksum(self.checksum_kinds(entry, written=False)[0], bytes.fromhex(answer["bytes"])[12:28])

    def xattrs(self, path: str) -> dict[str, bytes]:
        found = self.require_web("extended attributes").call("GET", path, "GETXATTRS", encoding="base64")
        values = {item["name"]: item["value"] or "" for item in found["XAttrs"] or ()}
        return {name: base64.urlsafe_b64decode(_padded(value[2:])) for name, value in values.items()}

    def erasure_coding(self, path: str) -> str | None:
        status = self.web.call("GET", path, "GETFILESTATUS")["FileStatus"] if self.web else {}
        policy: str | None = status.get("ecPolicy")
        return policy

    def write_by_web(self, web: WebClient, path: str, chunks: Iterable[bytes], file: NewFile) -> None:
        block_size, replication, mode = self.creation(path, file)
        options: dict[str, Any] = {"blocksize": block_size, "replication": replication, "overwrite": "true"}
        is_small, sent = 0 < file.size < self.checksum_from, 0

        def digested() -> Iterator[bytes]:
            nonlocal sent
            for chunk in chunks:
                sent = zlib.crc32(chunk, sent)
                yield chunk

        try:
            web.upload(path, digested() if is_small else chunks, "CREATE", permission=f"{mode:o}", **options)
            # No later check covers a small file, as it is taken to have come in packets with CRCs.
            if is_small and zlib.crc32(b"".join(self.read(path, 0, file.size))) != sent:
                raise TransientError("the copy differs from the bytes that were read. Suspect the network")
        except BaseException as error:
            # Cleaning up must not add a second wait for a silent NameNode.
            if not (
                isinstance(error.__cause__, TimeoutError) and any(it in str(error) for it in web.origins)
            ):
                with suppress(OperationError):
                    self.remove(path)
            raise

    def write_coded(self, path: str, chunks: Iterable[bytes], file: NewFile) -> None:
        """A file takes its policy from its directory. The DataNode encodes it, as hdfs-native gets XOR wrong."""
        web = self.require_web("erasure coding policies")
        folder = path + "-coded" if not path.endswith(".tmp") else path.removesuffix(".tmp") + ".parts"
        self.make_directory(folder)
        try:
            web.call("PUT", folder, "SETECPOLICY", ecpolicy=file.erasure_coding)
            self.write_by_web(web, join(folder, "file"), chunks, file)
            self.rename(join(folder, "file"), path)
        finally:
            self.remove(folder, is_dir=True)

    def snapshot_diff(self, path: str, old: str, new: str) -> list[tuple[str, str, str]]:
        """Each change's kind, path and, for a rename, new path. An empty name is the live tree."""
        web = self.require_web("snapshot diffs")
        report = web.call("GET", path, "GETSNAPSHOTDIFF", oldsnapshotname=old, snapshotname=new)
        changes = report["SnapshotDiffReport"]["diffList"]
        return [(it["type"], it["sourcePath"], it.get("targetPath", "")) for it in changes]

    def checksum_algorithm(self, path: str) -> str | None:
        """Such as `512CRC32C`: the bytes under each CRC, and its kind."""
        answer = self.web.call("GET", path, "GETFILECHECKSUM")["FileChecksum"] if self.web else None
        return answer and str(answer["algorithm"]).rpartition("-")[2]

    def set_by_web(self, path: str, attributes: Attributes) -> None:
        """Those attributes that the native client cannot set."""
        if policy := attributes.erasure_coding:
            self.require_web("erasure coding policies").call("PUT", path, "SETECPOLICY", ecpolicy=policy)
            self._directories.forget()
            self.needs_web.forget()
        for name, value in (attributes.xattrs or {}).items():
            self.require_web("extended attributes").call(
                "PUT",
                path,
                "SETXATTR",
                xattr_name=name,
                xattr_value="0x" + value.hex(),
                flag="CREATE,REPLACE",
            )

    @staticmethod
    def full_acl(mode: int, entries: Sequence[str]) -> tuple[str, ...]:
        """HDFS keeps the entries for owner, mask and others in the mode, and lists only the rest."""
        owner, group, other = posix.mode_as_acl(mode)
        extended = any(not entry.startswith("default:") for entry in entries)
        return (owner, group.replace("group", "mask") if extended else group, other, *entries)

    def move_to_trash(self, path: str, trash_root: str) -> None:
        place = join(trash_root, "Current") + path
        try:
            self.make_private_directory(parent(place))
        except OperationError:
            # A file that was trashed earlier holds the name of a directory that we need.
            place = join(trash_root, f"Current/{time.time_ns() // MILLISECOND}") + path
            self.make_private_directory(parent(place))
        if self.stat(place):
            place += str(time.time_ns() // MILLISECOND)
        try:
            self.rename(path, place)
        except NotFoundError:
            if self.stat(path):
                raise

    def client_wants_trash(self) -> bool:
        return self.settings.get("fs.trash.interval", "0").strip("0.") != ""

    @abstractmethod
    def make_private_directory(self, path: str) -> None: ...

    def part_multiple(self, directory: str, file: NewFile) -> int | None:
        # CONCAT separates its paths with commas and has no escape for one.
        if self.web is None or "," in directory or file.erasure_coding:
            return None
        # Parts that end on block boundaries join into the same file, and checksum, as one write.
        block_size = file.block_size or self.default_block_size()
        status = self._nearest_status(self.web, directory)
        # HDFS does not join encrypted files.
        if status.get("encBit") or not block_size:
            return None
        # Under a policy such as RS-6-3-1024k, six blocks of data make a group.
        coding = re.search(r"-(\d+)-\d+-\d+k$", status.get("ecPolicy", ""))
        return block_size * (int(coding[1]) if coding else 1)

    def _nearest_status(self, web: WebClient, directory: str) -> Mapping[str, Any]:
        """That of the directory, or of the one whose policy and zone it will inherit."""

        def ask() -> Any:
            try:
                return web.call("GET", directory, "GETFILESTATUS")["FileStatus"]
            except TransientError:
                raise
            except OperationError:
                return {} if directory == "/" else self._nearest_status(web, parent(directory))

        return self._directories.get(directory, ask)

    def begin_parts(self, assembly: Assembly, original: Original | None = None) -> str:
        self.remove(assembly.workspace, is_dir=True)
        self.make_directory(assembly.workspace)
        return ""

    def write_part(self, assembly: Assembly, part: Part, chunks: Iterable[bytes]) -> str:
        name = f"{part.number}-{os.urandom(4).hex()}"
        self.write(join(assembly.workspace, name), chunks, assembly.file._replace(size=part.size))
        return name

    def held_parts(self, assembly: Assembly, receipts: Mapping[Part, str]) -> set[Part] | None:
        try:
            sizes = {entry.name: entry.size for entry in self.list(assembly.workspace)}
        except NotFoundError:
            return None
        return {part for part, name in receipts.items() if sizes.get(name) == part.size}

    def join_parts(self, assembly: Assembly, receipts: Sequence[tuple[Part, str]]) -> None:
        whole = join(assembly.workspace, receipts[0][1])
        # CONCAT cannot be repeated, so the length says how far an earlier attempt got.
        if so_far := self.stat(whole):
            rest = [join(assembly.workspace, name) for part, name in receipts if part.offset >= so_far.size]
            at_once = max(1, CONCAT_QUERY_BYTES // (len(quote(whole, safe="")) + 8))
            for start in range(0, len(rest), at_once):
                sources = ",".join(rest[start : start + at_once])
                self.require_web("parts").call("POST", whole, "CONCAT", sources=sources)
            self.rename(whole, assembly.path)
        self.remove(assembly.workspace, is_dir=True)


def _padded(text: str) -> str:
    return text + "=" * (-len(text) % 4)
