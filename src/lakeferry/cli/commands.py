"""The list of commands, and what happens when the arguments make no sense."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from lakeferry.cli.copy import copy
from lakeferry.cli.jobs import check, init, run
from lakeferry.cli.load import load
from lakeferry.cli.replicate import replicate
from lakeferry.cli.status import status
from lakeferry.cli.verify import verify
from lakeferry.version import __version__

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_EPILOG = """'lakeferry COMMAND --help' has examples and exit codes.

\b
Completion:
  bash  eval "$(_LAKEFERRY_COMPLETE=bash_source lakeferry)"
  zsh   eval "$(_LAKEFERRY_COMPLETE=zsh_source lakeferry)"
  fish  _LAKEFERRY_COMPLETE=fish_source lakeferry | source"""


class _Distcp(click.Command):
    """Only for --help and completion. The program hands the words straight to DistCp's own parser."""

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        from lakeferry.dropin.grammar import FLAGS, spell

        if not incomplete.startswith("-"):
            return [CompletionItem(incomplete, "file")]
        return [CompletionItem(flag) for flag in map(spell, FLAGS) if flag.startswith(incomplete)]


distcp = _Distcp("distcp", short_help="The arguments, rules and exit codes of `hadoop distcp`.")


@click.group(
    commands=[copy, verify, distcp, replicate, load, run, check, init, status],
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="lakeferry %(version)s")
def lakeferry() -> None:
    """Verified, resumable copies of files and Hive tables between Hadoop clusters."""


def dispatch(arguments: Sequence[str]) -> int:
    try:
        return int(lakeferry.main(arguments, "lakeferry", standalone_mode=False) or 0)
    except click.UsageError as error:
        if isinstance(error, click.exceptions.NoArgsIsHelpError):
            error.show()
            return error.exit_code
        from lakeferry.cli.running import reject
        from lakeferry.errors import UsageError

        command = next((word for word in arguments if word in lakeferry.commands), "")
        hint = f"See '{' '.join(filter(None, ['lakeferry', command]))} --help'"
        # Of two paths, click would always call the first the missing one.
        message = error.format_message().replace("'SOURCE...'.", "SOURCE or TARGET.")
        return reject(command or "lakeferry", UsageError(f"{message} {hint}"), "--json" in arguments)
