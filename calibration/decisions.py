"""A device's tuning cache: measured decisions, and the timings behind them, in SQLite."""

import contextlib
import json
import os
import sqlite3
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from msgspec import Meta

from calibration.files import VERSIONS, from_json, refuse_newer, set_aside
from costmodels import DeviceInfo, PlannerError, PlannerWarning, Work
from costmodels.stored import Amount, DamagedError, parsed
from kernels_cl.home import device_folder, warn_unwritable

KEPT_TIMINGS = 20_000
_APPLICATION_ID = int.from_bytes(b"clpl")
_KIND = "tuning cache"
_WAIT_S = 1.0
_TURNS = 10
"""How often to wait again, while other writers are taking their turns."""
_SCHEMA = (
    "CREATE TABLE decisions (key TEXT, problem TEXT, description TEXT, winner TEXT, kernels TEXT,"
    " PRIMARY KEY (key, problem))",
    "CREATE TABLE timings (problem TEXT, launches TEXT, wall_s REAL,"
    " UNIQUE (problem, launches, wall_s))",
    f"PRAGMA application_id = {_APPLICATION_ID}",
)
_T = TypeVar("_T")

_held: set[Path] = set()
"""Files whose lock outlasted a wait. None is waited for again until a write has got through."""


class Decision(NamedTuple):
    key: str
    """An `AutotuneKey` as JSON, which similar problems share."""
    problem: str
    """A digest of the exact problem that was measured."""
    description: str
    winner: str
    kernels: tuple[str, ...]
    """Those that took part, each with the checksum of its source and options."""


class Timing(NamedTuple):
    """One candidate's launches on one problem, and the wait for them."""

    problem: str
    launches: Annotated[tuple[Work, ...], Meta(min_length=1)]
    wall_s: Amount


class DecisionCache:
    """Each use is one transaction on a connection of its own, so processes and threads can share
    the file, and a killed writer loses only its own write.

    A file that is locked, read-only or full costs one warning, or is an error if it is `needed`.
    """

    def __init__(self, device: DeviceInfo, needed: bool = False) -> None:
        self.path = device_folder(device) / "tuning.sqlite"
        self._needed = needed

    def decisions(self, key: str | None = None) -> list[Decision]:
        """Of one key or of all, newest first."""
        query = (
            f"SELECT * FROM decisions {'' if key is None else 'WHERE key = ?'} ORDER BY rowid DESC"
        )
        return self._read(query, [] if key is None else [key], Decision, json_column=4)

    def timings(self, problem: str | None = None) -> list[Timing]:
        """Of one problem or of all, oldest first."""
        query = f"SELECT * FROM timings {'WHERE problem = ?' * bool(problem)} ORDER BY rowid"
        return self._read(query, [problem] if problem else [], Timing, json_column=1)

    def store(self, decisions: Sequence[Decision], timings: Sequence[Timing]) -> bool:
        """Whether it was stored."""

        def write(db: sqlite3.Connection) -> bool:
            db.execute("BEGIN IMMEDIATE")
            if self._is_blank(db):
                for statement in _SCHEMA:
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {VERSIONS[_KIND]}")
            db.executemany(
                "INSERT OR REPLACE INTO decisions VALUES (?, ?, ?, ?, ?)",
                [(*each[:4], json.dumps(each.kernels)) for each in decisions],
            )
            db.executemany(
                "INSERT OR IGNORE INTO timings VALUES (?, ?, ?)",
                [(each.problem, json.dumps(each.launches), each.wall_s) for each in timings],
            )
            newest = "(SELECT MAX(rowid) FROM timings)"
            db.execute(f"DELETE FROM timings WHERE rowid <= {newest} - {KEPT_TIMINGS}")
            db.execute("COMMIT")
            _held.discard(self.path)
            return True

        return bool(self._use(write))

    def _read(self, query: str, values: list[str], kind: type[_T], json_column: int) -> list[_T]:
        def parse(*row: Any) -> _T:
            cells = (from_json(str(x)) if n == json_column else x for n, x in enumerate(row))
            return parsed(list(cells), kind)

        def read(db: sqlite3.Connection) -> list[_T]:
            db.execute("BEGIN")
            return [] if self._is_blank(db) else [parse(*row) for row in db.execute(query, values)]

        return (self._use(read) or []) if os.path.isfile(self.path) else []

    def _use(self, transaction: Callable[[sqlite3.Connection], _T]) -> _T | None:
        """A damaged file is set aside, and the transaction runs on a new one."""
        for _ in range(2):
            try:
                return self._in_turn(transaction)
            except (DamagedError, sqlite3.Error, OSError) as error:
                if not _is_damage(error):
                    self._give_up(error)
                    break
                set_aside(self.path, error)
        return None

    def _in_turn(self, transaction: Callable[[sqlite3.Connection], _T], turns: int = _TURNS) -> _T:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        wait_s = 0 if self.path in _held and not self._needed else _WAIT_S
        before = self._changed_at()
        try:
            db = sqlite3.connect(self.path, timeout=wait_s, isolation_level=None)
            with contextlib.closing(db):
                return transaction(db)
        except sqlite3.Error as error:
            if _code(error) == sqlite3.SQLITE_BUSY and turns and self._changed_at() != before:
                return self._in_turn(transaction, turns - 1)
            raise

    def _changed_at(self) -> int:
        return self.path.stat().st_mtime_ns if self.path.exists() else 0

    def _give_up(self, error: Exception) -> None:
        locked = _code(error) == sqlite3.SQLITE_BUSY
        held = f"Another connection holds the lock on {self.path}"
        if self._needed:
            raise PlannerError(
                f"{held}. Close that connection, and try again."
                if locked
                else f"Can't use {self.path} ({error}). Check its permissions and its disk."
            ) from error
        if not locked:
            warn_unwritable(error)
        elif self.path not in _held:
            _held.add(self.path)
            warnings.warn(
                f"{held}, so planning goes on without it, and later runs will repeat this run's "
                "measuring. Close that connection.",
                PlannerWarning,
                stacklevel=2,
            )

    def _is_blank(self, db: sqlite3.Connection) -> bool:
        """Raises unless the file is new or is one that this version reads."""
        queries = (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "SELECT COUNT(*) FROM sqlite_master",
        )
        owner, version, tables = (db.execute(query).fetchone()[0] for query in queries)
        if tables and owner != _APPLICATION_ID:
            raise DamagedError("it is another program's database")
        refuse_newer(_KIND, self.path, version)
        return not tables


def _is_damage(error: Exception) -> bool:
    codes = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB
    return isinstance(error, DamagedError) or _code(error) in codes


def _code(error: Exception) -> int:
    """SQLite's primary result code, or 0 for an error that isn't its own."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
