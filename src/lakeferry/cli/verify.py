from __future__ import annotations

from typing import Any

import click

from lakeferry.cli import options


@click.command(epilog=options.EXIT_CODES, short_help="Compare contents, and change nothing.")
@click.argument("source", type=options.PATH, metavar="SOURCE...", nargs=-1, required=True)
@click.argument("target", type=options.PATH)
@options.selecting
@options.working
def verify(**arguments: Any) -> int:
    """Compare TARGET with SOURCE byte for byte, and list what is missing, extra or different in TARGET.

    Give it the same paths and patterns as the copy. It changes nothing.

    \b
    Example:
      lakeferry verify hdfs://batch/warehouse s3://backup/warehouse
    """
    from lakeferry.cli.running import execute

    return execute("verify", arguments)
