"""What the exceptions of Hadoop's servers mean to us, whichever protocol carried them."""

from __future__ import annotations

import re

from lakeferry.errors import (
    LoginError,
    NotFoundError,
    NotServingError,
    OperationError,
    OverloadError,
    TransientError,
)

_NAME_TOO_LONG = "HDFS cannot hold that name"
_QUOTA = "Free some space or raise the quota, and run again"
_BY_CLASS: dict[str, tuple[type[OperationError], str]] = {
    "FileNotFoundException": (NotFoundError, ""),
    "AccessControlException": (OperationError, "Check its permissions, and HADOOP_USER_NAME"),
    "AuthorizationException": (OperationError, ""),
    "InvalidToken": (LoginError, "Get a new delegation token"),
    "SecurityException": (OperationError, ""),
    "NSQuotaExceededException": (OperationError, _QUOTA),
    "DSQuotaExceededException": (OperationError, _QUOTA),
    "QuotaByStorageTypeExceededException": (OperationError, _QUOTA),
    "InvalidPathException": (OperationError, _NAME_TOO_LONG),
    "PathComponentTooLongException": (OperationError, _NAME_TOO_LONG),
    "SafeModeException": (NotServingError, "Run again when the NameNode has left safe mode"),
    "StandbyException": (NotServingError, "Use the name service, or the active NameNode"),
    "RetriableException": (TransientError, ""),
    "NotReplicatedYetException": (TransientError, ""),
    "LeaseExpiredException": (TransientError, ""),
    "RecoveryInProgressException": (TransientError, ""),
    "BlockMissingException": (OverloadError, "The DataNodes are overrun or down, or the file is corrupt"),
    "EOFException": (OverloadError, ""),
    "SocketException": (OverloadError, ""),
    "ConnectException": (TransientError, ""),
    "SocketTimeoutException": (TransientError, ""),
}
# Plain IOExceptions, which only their text tells apart. A DataNode that is overrun just hangs up.
_OVERLOAD = re.compile(
    "could only be (written|replicated) to|are bad|Fail to get block|Connection reset|Broken pipe|EOF"
    "|Unable to create new block|Could not get block locations|xceiver|Failed to replace a bad datanode",
    re.IGNORECASE,
)


def from_java(java_class: str, message: str, address: str) -> OperationError:
    name = re.split(r"[.$]", java_class)[-1]
    first_line = message.partition("\n")[0].strip().rstrip(".")[:500]
    # Under HA, safe mode is reported as something to retry.
    if name == "RetriableException" and "safe mode" in first_line.lower():
        name = "SafeModeException"
    kind, way_out = _BY_CLASS.get(
        name, (OverloadError if _OVERLOAD.search(first_line) else OperationError, "")
    )
    return kind(f"{address}: {first_line or name}. {way_out}".rstrip(". "))
