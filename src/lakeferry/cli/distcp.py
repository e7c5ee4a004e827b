from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress


def distcp(words: Sequence[str]) -> int:
    """DistCp has a grammar of its own, so click never sees these words."""
    from lakeferry.cli.display import choose_display
    from lakeferry.cli.running import conduct
    from lakeferry.dropin import arguments, exits
    from lakeferry.errors import UsageError
    from lakeferry.net.logins import Logins
    from lakeferry.publishing.files import Outputs

    as_json, report, conf = any(word in ("-json", "--json") for word in words), None, None
    logins = Logins()
    # The command parses them again, and reports what is wrong.
    with suppress(UsageError):
        parsed = arguments.parse(words)
        if parsed.help:
            print(arguments.USAGE)
            return 0
        as_json, report, conf = parsed.json, parsed.report, parsed.target_conf
        logins = parsed.logins
    outputs = Outputs([] if report is None else [report], None, conf)
    return conduct("distcp", {"arguments": words}, choose_display(as_json), outputs, logins, exits.translate)
