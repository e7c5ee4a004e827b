"""What users keep from one release to the next. These literals are format 1, and must keep working."""

import sqlite3
from contextlib import closing

import pytest

from lakeferry import RefusedError
from lakeferry.copying import marks
from lakeferry.phoenix.ledger import Ledger, Record
from lakeferry.runs.journal import Journal
from lakeferry.runs.state import state_folder
from lakeferry.stores.contract import Entry

JOURNAL_1 = """
CREATE TABLE stamps (address TEXT PRIMARY KEY, version TEXT NOT NULL, stamp TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE assemblies (workspace TEXT PRIMARY KEY, handle TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE parts (workspace TEXT, number INTEGER, proof TEXT, PRIMARY KEY (workspace, number)) WITHOUT ROWID;
INSERT INTO stamps VALUES ('s3://b/k', 'etag', 'v=1;mtime=5;etag=');
INSERT INTO assemblies VALUES ('/w', '"upload"');
INSERT INTO parts VALUES ('/w', 0, '{"receipt": "r", "digests": {}}');
PRAGMA user_version = 1;
"""


def make_journal(script):
    with closing(sqlite3.connect(state_folder("jobs") / "job.sqlite")) as database:
        database.executescript(script)


def test_a_journal_of_format_1_opens():
    make_journal(JOURNAL_1)
    with closing(Journal("job")) as journal:
        assert journal.stamp("s3://b/k", "etag") == "v=1;mtime=5;etag="
        assert journal.handle("/w") == "upload"
        assert journal.parts("/w") == {0: {"receipt": "r", "digests": {}}}


LEDGER_1 = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE files (source TEXT, identity TEXT, record TEXT, PRIMARY KEY (source, identity)) WITHOUT ROWID;
INSERT INTO facts VALUES ('birth', '5');
INSERT INTO files VALUES ('d.t', 'ab',
    '{"partition": "h=1", "mapping": "m", "done": [0], "rejected": 2, "yields_to": "cd", "yields_sum": 7}');
PRAGMA user_version = 1;
"""


def test_a_ledger_of_format_1_opens():
    with closing(sqlite3.connect(state_folder("loads") / f"{Ledger.key('T')}.sqlite")) as database:
        database.executescript(LEDGER_1)
    with closing(Ledger("T", "d.t", read_only=False)) as ledger:
        assert (ledger.fact("birth"), ledger.records()) == (5, {"ab": Record("h=1", "m", [0], 2, "cd", 7)})


def test_a_journal_from_the_future_is_left_alone():
    make_journal("PRAGMA user_version = 99")
    with closing(Journal("job")) as journal, pytest.raises(RefusedError, match="newer lakeferry"):
        journal.handle("/w")


def test_a_damaged_journal_costs_only_time():
    (state_folder("jobs") / "job.sqlite").write_bytes(b"rubbish" * 1000)
    with closing(Journal("job")) as journal:
        assert journal.handle("/w") is None
        journal.save_assembly("/w", "upload")
        assert journal.handle("/w") == "upload"


def test_stamps_and_temporary_names_of_format_1():
    assert marks.stamp_of(Entry("f", False, 1, 5, "a b-2")) == "v=1;mtime=5;etag=a%20b-2"
    assert marks.owner_of(".lakeferry-0123456789ab-0123456789abcdef.tmp") == "0123456789ab"
    assert marks.owner_of(".lakeferry-0123456789ab-0123456789abcdef.parts") == "0123456789ab"
    assert marks.owner_of(".lakeferry-notes.tmp") is None
