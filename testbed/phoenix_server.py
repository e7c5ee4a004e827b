"""A real Phoenix on HBase, behind Avatica or the Query Server. phoenix/README.md describes what runs."""

import json
import os
import subprocess
import time
import urllib.error
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from testbed.certificate import STORE_PASSWORD, Certificate
from testbed.server import JavaServer, ServerError, loopback_http

START = Path(__file__).parent / "phoenix" / "start"
QUERY_SERVER_VARIABLE = "LAKEFERRY_TEST_QUERY_SERVER"
NAMESPACE_MAPPING = "phoenix.schema.isNamespaceMappingEnabled"
CONTROL_SECONDS = 600

Settings = Mapping[str, str | int]


class PhoenixError(ServerError):
    """Phoenix refused a statement. The message is its own."""


def expiry(connections: int | None = None, statements: int | None = None) -> dict[str, str | int]:
    """The settings of an endpoint that forgets these after so many idle seconds."""
    settings: dict[str, str | int] = {}
    for cache, seconds in (("connectioncache", connections), ("statementcache", statements)):
        if seconds is not None:
            settings |= {f"avatica.{cache}.expiryduration": seconds, f"avatica.{cache}.expiryunit": "SECONDS"}
    return settings


def spnego(kerberos: Mapping[str, str]) -> dict[str, str | int]:
    """The settings of an endpoint that wants a ticket. `kerberos` is from a secured cluster's `ready`."""
    return {
        "testbed.security.principal": f"HTTP/localhost@{kerberos['user'].partition('@')[2]}",
        "testbed.security.keytab": kerberos["keytab"],
        "testbed.security.krb5": kerberos["krb5_conf"],
    }


def tls_and_password(certificate: Certificate, user: str, password: str) -> dict[str, str | int]:
    """The settings of an HTTPS endpoint that knows one user."""
    users = certificate.store.with_name("phoenix-users.properties")
    users.write_text(f"{user}: {password},users\n")
    return {
        "testbed.security.users": str(users),
        "testbed.security.keystore": str(certificate.store),
        "testbed.security.storepass": STORE_PASSWORD,
    }


class PhoenixServer(JavaServer):
    """`settings` named avatica.* are the first endpoint's, and the rest go into hbase-site.xml.

    `full_jit` gives a slower start and a faster server.
    """

    def __init__(
        self,
        workdir: str | os.PathLike[str],
        namespace_mapping: bool = False,
        time_zone: str = "Asia/Shanghai",
        settings: Settings | None = None,
        query_server: bool | None = None,
        full_jit: bool = False,
    ) -> None:
        super().__init__(workdir)
        self.namespace_mapping = namespace_mapping
        self.time_zone = time_zone
        self.settings: dict[str, str | int] = {
            NAMESPACE_MAPPING: _text(namespace_mapping),
            **(settings or {}),
        }
        self.query_server = (
            os.environ.get(QUERY_SERVER_VARIABLE) == "1" if query_server is None else query_server
        )
        self._full_jit = full_jit

    @property
    def url(self) -> str:
        """http://HOST:PORT of the first endpoint."""
        return str(self.ready["url"])

    def sql(self, statement: str) -> list[dict[str, Any]]:
        """Run and commit a statement through Phoenix's own JDBC driver, and return its rows."""
        rows: list[dict[str, Any]] = self._control("sql", {"statement": statement}, PhoenixError)
        return rows

    def open_endpoint(self, settings: Settings | None = None) -> str:
        """The URL of a further endpoint. `settings` are avatica.* or properties for all its connections."""
        return str(self._control("open", settings or {}))

    def restart_endpoint(self, down_seconds: float = 0, url: str | None = None) -> None:
        """Replace an endpoint, by default the first, with one that knows no connection. Returns when it is up."""
        endpoint = {"url": url or self.url}
        self._control("stop", endpoint)
        try:
            time.sleep(down_seconds)
        finally:
            self._control("start", endpoint)

    def psql_command(self, *args: str | Path) -> list[str | Path]:
        """Runs Phoenix's own loader, given the variables of `java_environment()`."""
        return [
            *["java", f"@{self.workdir}/conf/java.args", "-Xmx1g", "-XX:+UseParallelGC"],
            *["-Duser.timezone=UTC", "-Dtestbed.log=ERROR", "org.apache.phoenix.util.PhoenixRuntime"],
            *[self.ready["jdbc"].removeprefix("jdbc:phoenix:"), *args],
        ]

    def psql(self, *args: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run `psql ARGS` and capture its output."""
        result = subprocess.run(
            self.psql_command(*args),
            env={**os.environ, **self._environment()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if check and result.returncode:
            raise PhoenixError(f"psql exited with status {result.returncode}:\n{result.stderr}")
        return result

    def _control(self, action: str, request: Settings, error: type[ServerError] = ServerError) -> Any:
        body = json.dumps({key: _text(value) for key, value in request.items()}).encode()
        try:
            with loopback_http.open(f"{self.ready['control']}/{action}", body, CONTROL_SECONDS) as response:
                return json.load(response)
        except urllib.error.HTTPError as refusal:
            with refusal:
                raise error(refusal.read().decode()) from None

    def _command(self) -> Sequence[str | Path]:
        return [
            START,
            self.workdir,
            *["--time-zone", self.time_zone],
            *(["--query-server"] if self.query_server else []),
            *(["--full-jit"] if self._full_jit else []),
            *(f"-D{key}={_text(value)}" for key, value in self.settings.items()),
        ]


def _text(value: str | int) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
