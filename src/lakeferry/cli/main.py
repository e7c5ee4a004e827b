"""The `lakeferry` program."""

from __future__ import annotations

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

from lakeferry.cli import signals


def main() -> NoReturn:
    # Before the slower imports, so that even an early signal gets its report.
    signals.hold()
    # Nearly all that we allocate is freed by its count. Collecting at the usual rate costs a tenth of a start.
    gc.set_threshold(50_000)
    # Arrow's own allocator holds on to half as much again, and NumPy's threads would only spin.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.argv[1:2] == ["distcp"]:
        from lakeferry.cli.distcp import distcp

        status = distcp(sys.argv[2:])
    else:
        from lakeferry.cli.commands import dispatch

        status = dispatch(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # An ordinary exit would wait for, or crash in, a native call that a frozen server never answers.
    os._exit(status)
