"""Calling a command's function, and turning whatever comes of it into output and an exit code."""

from __future__ import annotations

import io
import json
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import lakeferry
from lakeferry.cli import signals
from lakeferry.cli.display import Display, choose_display
from lakeferry.cli.summary import summarise
from lakeferry.copying.documents import check_writable, write_document
from lakeferry.errors import LakeferryError, UsageError
from lakeferry.runs.report import Failure, Report
from lakeferry.runs.run import Recode, Run


def execute(command: str, arguments: dict[str, Any]) -> int:
    """For options that click has parsed."""
    as_json, report_file = arguments.pop("as_json"), arguments.pop("report")
    given = {name: value for name, value in arguments.items() if value is not None}
    return conduct(command, given, as_json, report_file, given.get("target_conf"))


def conduct(
    command: str,
    arguments: dict[str, Any],
    as_json: bool,
    report_file: str | None,
    conf: str | None,
    recode: Recode | None = None,
) -> int:
    display, function, writable = choose_display(as_json), getattr(lakeferry, command), None
    try:
        with signals.raised():
            if report_file is not None:
                check_writable(report_file)
            writable = report_file
            report = function(**arguments, watcher=display)
    except (Exception, KeyboardInterrupt) as cause:
        if not isinstance(cause, LakeferryError | KeyboardInterrupt):
            traceback.print_exc()
        report = getattr(cause, "report", None) or _report_of(command, cause, recode)
    # A run that has detached writes its own report.
    if writable and report.status != "running":
        _save(report, writable, conf, recode)
    return _hand_in(report, display, as_json)


def reject(command: str, reason: str, arguments: Sequence[str]) -> int:
    """For arguments that could not be parsed. A scheduler that asked for JSON still gets it."""
    as_json = "--json" in arguments
    return _hand_in(_report_of(command, UsageError(reason)), choose_display(as_json), as_json)


def _report_of(command: str, cause: BaseException, recode: Recode | None = None) -> Report:
    run = Run(command, None, recode)
    run.end_with(cause)
    with suppress(BaseException):
        run.conclude()
    return run.report


def _save(report: Report, file: str, conf: str | None, recode: Recode | None) -> None:
    try:
        write_document(file, io.BytesIO(_as_json(report).encode()), conf)
    except LakeferryError as error:
        report.failures.append(Failure(report.command, f"cannot write the report: {error}"))
        if report.exit_code == 0:
            report.status, report.exit_code = "failed", 1
            if recode:
                recode(report, None)


def _hand_in(report: Report, display: Display, as_json: bool) -> int:
    display.close()
    for line in summarise(report):
        display.say(line)
    with suppress(OSError):
        if report.counters:
            lines = (f"\t\t{name}={value}\n" for name, value in report.counters.items())
            sys.stderr.write("\tDistCp Counters\n" + "".join(lines))
        if as_json:
            sys.stdout.write(_as_json(report))
        elif report.status == "running":
            sys.stdout.write(report.run + "\n")
    return report.exit_code


def _as_json(report: Report) -> str:
    return json.dumps(report.to_dict(), indent=2) + "\n"
