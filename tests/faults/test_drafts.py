"""What an attempt leaves when the fault that ends it also spoils its cleaning up."""

from itertools import count

import pytest

from lakeferry.errors import TransientError
from lakeferry.stores.local import LocalStore
from tests.support.faults import around
from tests.support.running import copy


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize(("faults", "left"), [(1, {"a/file": b"new"}), (1000, {"a/file": b"older"})])
def test_a_draft_whose_answer_was_lost_is_gone_when_the_run_ends(source, target, monkeypatch, faults, left):
    writes = count()

    def lose_answer(call, *_):
        call()
        if next(writes) < faults:
            raise TransientError("the connection broke")

    around(monkeypatch, LocalStore, "write", lose_answer)
    copy(source.fill({"a/file": b"new"}), target.fill({"a/file": b"older"}))
    assert next(writes) > 1
    assert target.tree() == left
