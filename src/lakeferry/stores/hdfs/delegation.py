"""Logging in to HDFS with a delegation token: the user's, or one that the driver got for its executors."""

from __future__ import annotations

from collections.abc import Mapping

from lakeferry.hadoop import namenodes, tokens
from lakeferry.hadoop.tokens import Token

# In the settings of a store that was sent to another machine.
SENT_TOKEN = "lakeferry.token"


def services_of(settings: Mapping[str, str], authority: str) -> list[bytes]:
    """The names under which a cluster's tokens may be filed."""
    names = [f"ha-{scheme}:{authority}" for scheme in ("hdfs", "webhdfs", "swebhdfs")]
    default = settings.get("fs.defaultFS", "").partition("://")[2].strip("/")
    origins = (it for scheme in ("http", "https") for it in namenodes.web_origins(settings, default, scheme))
    if default != authority and any(origin.endswith(f"//{authority}") for origin in origins):
        # The web server of the default file system takes that one's tokens.
        names += [name.decode() for name in services_of(settings, default)]
    for address in (authority, *namenodes.rpc_addresses(settings, authority)):
        names += [
            "{}:{}".format(*namenodes.split_host(address, namenodes.RPC_PORT)),
            "{}:{}".format(*namenodes.resolved(address)),
        ]
    return [name.encode() for name in dict.fromkeys(names)]


def find_token(settings: Mapping[str, str], authority: str) -> Token | None:
    if sent := settings.get(SENT_TOKEN):
        token = Token.from_url(sent)._replace(kind=tokens.HDFS)
        tokens.adopt([token._replace(service=name) for name in services_of(settings, authority)])
        return token
    file = settings.get(f"env.{tokens.VARIABLE}")
    if not file:
        return None
    services = services_of(settings, authority)
    held = [it for it in tokens.read_tokens(file) if b"HDFS" in it.kind]
    return next((it for it in held if it.service in services), None)
