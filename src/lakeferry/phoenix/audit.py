"""Holding the table against what was sent: the count, the old rows of a replacement, and what was not kept."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lakeferry.errors import RefusedError
from lakeferry.phoenix.catalog import PhoenixTable, Shape
from lakeferry.phoenix.ledger import Ledger
from lakeferry.phoenix.mapping import Layout
from lakeferry.phoenix.request import LoadRequest
from lakeferry.phoenix.source import Source
from lakeferry.runs.report import Rows
from lakeferry.runs.run import Run
from lakeferry.units import count


@dataclass
class Audit:
    _request: LoadRequest
    _run: Run
    _ledger: Ledger
    _table: PhoenixTable
    _rows: Rows

    def check_replaceable(self, shape: Shape, source: Source) -> None:
        name = self._request.table
        if shape.has_row_timestamp:
            raise RefusedError(
                f"{name} has a ROW_TIMESTAMP key, so --replace cannot tell old rows from new ones. "
                "Drop it and create it again, and load without --replace"
            )
        if shape.keeps_stale:
            raise RefusedError(
                f"{name} has IMMUTABLE_ROWS, so old values would stay under NULLs or in its indexes. "
                "Empty it with DELETE, and load without --replace"
            )
        if source.is_filtered:
            self._run.warn(f"--replace empties all of {name}, also of the partitions that --where leaves out")

    def counts_right(self, since: int | None) -> bool:
        rows, name = self._rows, self._request.table
        rows.counted = self._table.count(since)
        if rows.counted >= rows.written:
            return True
        if since and self._table.count() >= rows.written:
            self._run.warn(
                f"Only {rows.counted:,} of the {rows.written:,} rows that {name} committed bear this load's time. "
                "Either keys are not unique, or the servers' clocks disagree"
            )
            return True
        hint = (
            "Keys are not unique: leave out --unique-keys"
            if self._request.unique_keys
            else "Does it have a TTL?"
        )
        self._run.fail(
            str(name), f"it holds {rows.counted:,} rows, but {rows.written:,} were written. {hint}"
        )
        return False

    def remove_older(self, replacement: dict[str, Any], is_new: bool) -> None:
        """Readers never see an empty table: the old rows go only once all new ones are seen to be there."""
        if not is_new:
            self._run.begin("removing old rows")
            expected, since = replacement["rows"], replacement["since"]
            if (found := self._table.count(since)) < expected:
                self._ledger.forget_all()
                cause = (
                    f"only {found:,} of {expected:,} rows bear this load's time. Check the servers' clocks"
                )
                self._run.fail(str(self._request.table), f"its old rows were kept, because {cause}")
                return
            # DELETE's own count takes in the rows of local indexes.
            older = max(0, self._table.count() - found)
            self._run.has_changed_target = True
            self._table.delete_older(since)
            self._rows.deleted = older
            if found > expected:
                self._run.warn(
                    f"{self._request.table} keeps {count(found - expected, 'row')} more than the source has. "
                    "Either something else wrote to it meanwhile, or the servers' clocks disagree"
                )
        self._ledger.note("replacement", replacement | {"rows": None})

    def warn(self, layout: Layout, shape: Shape, *, may_overwrite: bool) -> None:
        rows, warn, name = self._rows, self._run.warn, self._request.table
        if rows.duplicate_keys:
            warn(f"{name}: {count(rows.duplicate_keys, 'row')} had the key of a later row, which won")
        if rows.emptied:
            warn(
                f"{name}: {count(rows.emptied, 'empty value')} became NULL, as Phoenix keeps no empty text or array"
            )
        if rows.unparsed:
            warn(
                f"{name}: {count(rows.unparsed, 'value')} in text files did not parse, and became NULL as in Hive"
            )
        if not (may_overwrite and rows.written):
            return
        if shape.is_immutable:
            effect = (
                "old values may stay under NULLs or in its indexes"
                if shape.keeps_stale
                else "columns that were not loaded became NULL"
            )
            if shape.keeps_stale or len(shape.columns) > len(layout.links):
                warn(f"{name} has IMMUTABLE_ROWS, so where a key was there already, {effect}")
        if shape.has_row_timestamp:
            warn(f"{name} has a ROW_TIMESTAMP key, so where a key was there already, an old NULL stays NULL")
