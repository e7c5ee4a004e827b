"""One call of hdfs-native: its deadline, and what its errors mean."""

from __future__ import annotations

import re
from typing import Any, Protocol

from lakeferry.errors import (
    LoginError,
    NotFoundError,
    NotServingError,
    OperationError,
    OverloadError,
    TransientError,
    UnreachableError,
)
from lakeferry.net.deadline import Deadline
from lakeferry.net.logins import kerberos_way_out
from lakeferry.stores.contract import StoreSpec
from lakeferry.stores.hdfs.errors import from_java

_RPC_ERROR = re.compile(r'RPCError\("([^"]*)", "((?:[^"\\]|\\[^n])*)')
_DATANODE_TROUBLE = "its DataNodes are overrun or down, or it has no sound replica"


class Cluster(Protocol):
    spec: StoreSpec
    name: str
    label: str
    has_standby: bool

    def address(self, path: str) -> str: ...


class CannotDecode(OperationError):
    pass


class Call(Deadline):
    """Wraps a call of the native client, which has no timeouts, and whose errors are mostly text."""

    def __init__(self, store: Cluster, path: str, *, moves_data: bool = False) -> None:
        role = "a DataNode of " if moves_data else ""
        super().__init__(role + store.label, store.spec.timeout)
        self._store = store
        self._path = path
        self._moves_data = moves_data

    def __exit__(self, *failure: Any) -> None:
        super().__exit__()
        error = failure[1]
        # A Rust panic is a BaseException of a class that cannot be imported.
        if isinstance(error, OSError | RuntimeError | ValueError) or type(error).__name__ == "PanicException":
            raise self._translate(error) from None

    def _translate(self, error: BaseException) -> OperationError:
        address, text = self._store.address(self._path), str(error)
        if remote := _RPC_ERROR.search(text):
            return from_java(remote[1], remote[2].replace('\\"', '"'), address)
        if isinstance(error, FileNotFoundError):
            return NotFoundError(f"{address} does not exist")
        if isinstance(error, FileExistsError | IsADirectoryError | ValueError):
            return OperationError(f"{address}: {text.splitlines()[0][:300]}")
        if "GSSAPI" in text or "SASL" in text:
            return LoginError(f"cannot log in to {self._store.name}: {text[:300]}. {kerberos_way_out(text)}")
        if "encryption zone" in text or "KMS" in text:
            return OperationError(
                f"{address}: {text[:300]}. With a webhdfs:// address, the cluster sees to the keys"
            )
        if "UnsupportedErasureCodingPolicy" in text:
            return CannotDecode(
                f"{address}: a block is missing, and only WebHDFS can rebuild it under this policy"
            )
        if self._moves_data:
            return OverloadError(f"{address}: {_DATANODE_TROUBLE} ({text[:200]})")
        if isinstance(error, OSError):
            return (NotServingError if self._store.has_standby else UnreachableError)(
                f"cannot reach {self._store.label} ({text[:200]}). Check the address and the site files"
            )
        return TransientError(f"{address}: {text[:300]}")
