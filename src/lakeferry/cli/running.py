"""Calling a command's function, and turning whatever comes of it into output and an exit code."""

from __future__ import annotations

import sys
import traceback
from contextlib import ExitStack, suppress
from typing import Any

import lakeferry
from lakeferry.cli import signals
from lakeferry.cli.display import Display, choose_display
from lakeferry.errors import LakeferryError
from lakeferry.net.logins import Logins
from lakeferry.net.secrets import scrub
from lakeferry.publishing import files
from lakeferry.publishing.files import Outputs
from lakeferry.runs.report import Report
from lakeferry.runs.run import Recode, Run


def execute(command: str, arguments: dict[str, Any]) -> int:
    """For options that click has parsed."""
    as_json, style = arguments.pop("as_json"), arguments.pop("progress", None)
    outputs = Outputs(
        arguments.pop("report", ()), arguments.pop("metrics", None), arguments.get("target_conf")
    )
    logins = Logins(*(arguments.pop(name, None) for name in Logins._fields))
    given = {name: value for name, value in arguments.items() if value is not None}
    return conduct(command, given, choose_display(as_json, style), outputs, logins)


def conduct(
    command: str,
    arguments: dict[str, Any],
    display: Display,
    outputs: Outputs,
    logins: Logins,
    recode: Recode | None = None,
) -> int:
    # The logins stay in force for the report too, and the process then ends.
    function, writable, held = getattr(lakeferry, command), Outputs(), ExitStack()
    try:
        with signals.raised():
            held.enter_context(logins.in_force())
            outputs.check()
            writable = outputs
            report = function(**arguments, watcher=display)
    except (Exception, KeyboardInterrupt) as cause:
        if not isinstance(cause, LakeferryError | KeyboardInterrupt):
            sys.stderr.write(scrub(traceback.format_exc()))
        report = getattr(cause, "report", None) or _report_of(command, cause, recode)
    # A run that has detached writes its own report.
    if report.status != "running":
        writable.publish(report, recode)
    return _hand_in(report, display)


def reject(command: str, error: LakeferryError, as_json: bool) -> int:
    """For what fails before a run. A scheduler that asked for JSON still gets it."""
    return _hand_in(_report_of(command, error), choose_display(as_json))


def _report_of(command: str, cause: BaseException, recode: Recode | None = None) -> Report:
    run = Run(command, None, recode)
    run.end_with(cause)
    with suppress(BaseException):
        run.conclude()
    return run.report


def _hand_in(report: Report, display: Display) -> int:
    display.conclude(report)
    with suppress(OSError):
        if report.counters:
            lines = (f"\t\t{name}={value}\n" for name, value in report.counters.items())
            sys.stderr.write("\tDistCp Counters\n" + "".join(lines))
        if display.as_json:
            sys.stdout.write(files.as_json(report))
        elif report.status == "running":
            sys.stdout.write(report.run + "\n")
    return report.exit_code
