"""A real HDFS cluster and Hadoop's own tools. hdfs/README.md describes what runs."""

import os
import subprocess
import urllib.error
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from testbed.server import JavaServer, ServerError, loopback_http
from testbed.tools import java_environment

SCRIPTS = Path(__file__).parent / "hdfs"
HADOOP = SCRIPTS / "hadoop"

# Lets a file close before the DataNodes have reported its last block, which spares clients a pause.
COMMITTED_ALLOWED = "dfs.namenode.file.close.num-committed-allowed"


class HdfsCluster(JavaServer):
    """`ha` names a name service with two NameNodes. `settings` reach the servers and the site files."""

    def __init__(
        self,
        workdir: str | os.PathLike[str],
        datanodes: int = 2,
        ha: str | None = None,
        kerberos: bool = False,
        settings: Mapping[str, str | int] | None = None,
    ) -> None:
        super().__init__(workdir)
        self.datanodes = datanodes
        self.ha = ha
        self.kerberos = kerberos
        self.settings: dict[str, str | int] = {COMMITTED_ALLOWED: 1, **(settings or {})}

    @property
    def uri(self) -> str:
        """hdfs://HOST:PORT, or hdfs://NAMESERVICE."""
        return str(self.ready["uri"])

    @property
    def http(self) -> str:
        """HOST:PORT of the first NameNode's web server."""
        return str(self.ready["namenodes"][0]["http"])

    @property
    def webhdfs(self) -> str:
        return str(self.ready["webhdfs"])

    @property
    def conf_dir(self) -> Path:
        return Path(self.ready["conf_dir"])

    def control(
        self,
        role: Literal["datanode", "namenode"],
        index: int,
        action: Literal["stop", "start", "activate", "standby"],
    ) -> None:
        """Returns when it is done. Only a NameNode can be active or standby."""
        try:
            loopback_http.open(f"{self.ready['control']}/{role}/{index}/{action}", b"", timeout=120).close()
        except urllib.error.HTTPError as refusal:
            raise ServerError(f"cannot {action} {role} {index}: {refusal.read().decode().strip()}") from None

    def hadoop_environment(self) -> dict[str, str]:
        """The variables that point the `HADOOP` script at this cluster."""
        environment = {**java_environment(), "HADOOP_CONF_DIR": str(self.conf_dir)}
        if self.kerberos:
            environment["KRB5_CONFIG"] = self.ready["kerberos"]["krb5_conf"]
        return environment

    def hadoop(
        self, *args: str | Path, check: bool = True, env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run `hadoop ARGS` and capture its output. `env` adds to the environment."""
        result = subprocess.run(
            [HADOOP, *args],
            env={**os.environ, **self.hadoop_environment(), **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if check:
            try:
                result.check_returncode()
            except subprocess.CalledProcessError as error:
                error.add_note(result.stderr)
                raise
        return result

    def _command(self) -> Sequence[str | Path]:
        return [
            SCRIPTS / "start",
            self.workdir,
            *["--datanodes", str(self.datanodes)],
            *(["--ha", self.ha] if self.ha else []),
            *(["--kerberos"] if self.kerberos else []),
            *(f"-D{key}={value}" for key, value in self.settings.items()),
        ]
