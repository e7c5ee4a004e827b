"""The load benchmark's Phoenix: started for one run, or kept warm in a folder for the next."""

import contextlib
import shutil
from pathlib import Path

import psutil

from testbed.phoenix_server import PhoenixServer
from testbed.server import STOP_SECONDS

FOLDER, PID_FILE = "phoenix", "pid"


def open_server(root: Path) -> PhoenixServer:
    """It runs until `stop_server(root)`."""
    # In any other zone, phoenixdb would store shifted timestamps.
    server = PhoenixServer(root / FOLDER, time_zone="UTC", query_server=False, full_jit=True)
    if not server_process(root):
        shutil.rmtree(server.workdir, ignore_errors=True)
        server.start().wait()
        (server.workdir / PID_FILE).write_text(str(server.pid))
    return server


def server_process(root: Path) -> psutil.Process | None:
    with contextlib.suppress(FileNotFoundError, psutil.Error):
        process = psutil.Process(int((root / FOLDER / PID_FILE).read_text()))
        # The id alone may by now belong to a stranger.
        if f"@{(root / FOLDER).resolve()}/conf/java.args" in process.cmdline():
            return process
    return None


def stop_server(root: Path) -> None:
    if process := server_process(root):
        process.terminate()
        psutil.wait_procs([process], STOP_SECONDS)
