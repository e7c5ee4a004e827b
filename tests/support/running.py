"""Running lakeferry as a user would."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import lakeferry

PROGRAM = str(Path(sys.executable).with_name("lakeferry"))


def confs(source, target):
    return {"source_conf": source.conf, "target_conf": target.conf}


def copy(source, target, **options):
    return lakeferry.copy(source.url, target.url, **confs(source, target), **options)


def copied(source, target, **options):
    """A copy that must succeed."""
    report = copy(source, target, **options)
    assert (report.status, report.failures) == ("succeeded", []), report.failures
    return report


def verify(source, target, **options):
    return lakeferry.verify(source.url, target.url, **confs(source, target), **options)


def copy_words(source, target):
    options = (("--source-conf", source.conf), ("--target-conf", target.conf))
    return ["copy", source.url, target.url, *(word for pair in options if pair[1] for word in pair)]


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)


def start(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen([PROGRAM, *map(str, words)], text=True, **pipes, **options)


def finish(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert "Traceback" not in err, err
    return Outcome(process.returncode, out, err)


def cli(*words, **options):
    return finish(start(*words, **options))


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert process is None or process.poll() is None, f"it ended first: {process.communicate()}"
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
