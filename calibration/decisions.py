"""A device's tuning cache: measured decisions, and the timings behind them, in SQLite."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from calibration.files import VERSIONS, refuse_newer, set_aside
from costmodels import DeviceInfo, Work
from kernels_cl.home import device_folder, warn_unwritable

_APPLICATION_ID = int.from_bytes(b"clpl")
_KIND = "tuning cache"
_WAIT_S = 30
_KEPT_TIMINGS = 20_000
_SCHEMA = (
    "CREATE TABLE decisions (key TEXT, problem TEXT, description TEXT, winner TEXT, kernels TEXT,"
    " PRIMARY KEY (key, problem))",
    "CREATE TABLE timings (problem TEXT, launches TEXT, wall_s REAL,"
    " UNIQUE (problem, launches, wall_s))",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSIONS[_KIND]}",
)
_T = TypeVar("_T")


class Decision(NamedTuple):
    key: str
    """An `AutotuneKey` as JSON, which similar problems share."""
    problem: str
    """A digest of the exact problem that was measured."""
    description: str
    winner: str
    kernels: tuple[str, ...]
    """Those that took part, each with the checksum of its source and options."""

    @classmethod
    def from_json(cls, data: Any) -> Self:
        key, problem, description, winner, kernels = data
        return cls(str(key), str(problem), str(description), str(winner), tuple(map(str, kernels)))


class Timing(NamedTuple):
    """One candidate's launches on one problem, and the wait for them."""

    problem: str
    launches: tuple[Work, ...]
    wall_s: float

    @classmethod
    def from_json(cls, data: Any) -> Self:
        problem, launches, wall_s = data
        return cls(str(problem), tuple(map(Work.from_json, launches)), float(wall_s))


class DecisionCache:
    """Each use is one transaction on a connection of its own, so processes and threads can share
    the file, and a killed writer loses only its own write."""

    def __init__(self, device: DeviceInfo) -> None:
        self.path = device_folder(device) / "tuning.sqlite"

    def decisions(self, key: str | None = None) -> list[Decision]:
        """Of one key or of all, newest first."""
        query = (
            f"SELECT * FROM decisions {'' if key is None else 'WHERE key = ?'} ORDER BY rowid DESC"
        )
        return self._read(
            query,
            [] if key is None else [key],
            lambda *row: Decision.from_json((*row[:4], json.loads(row[4]))),
        )

    def timings(self) -> list[Timing]:
        def parse(problem: str, launches: str, wall_s: float) -> Timing:
            return Timing.from_json((problem, json.loads(launches), wall_s))

        return self._read("SELECT * FROM timings ORDER BY rowid", [], parse)

    def store(self, decisions: Sequence[Decision], timings: Sequence[Timing]) -> bool:
        """Whether it was stored. A read-only or full store costs one warning."""
        for _ in range(2):
            try:
                self._write(decisions, timings)
                return True
            except (sqlite3.OperationalError, OSError) as error:
                warn_unwritable(error)
                break
            except (sqlite3.DatabaseError, ValueError) as error:
                set_aside(self.path, error)
        return False

    def _write(self, decisions: Sequence[Decision], timings: Sequence[Timing]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE")
            if self._is_blank(db):
                for statement in _SCHEMA:
                    db.execute(statement)
            db.executemany(
                "INSERT OR REPLACE INTO decisions VALUES (?, ?, ?, ?, ?)",
                [(*each[:4], json.dumps(each.kernels)) for each in decisions],
            )
            db.executemany(
                "INSERT OR IGNORE INTO timings VALUES (?, ?, ?)",
                [(each.problem, json.dumps(each.launches), each.wall_s) for each in timings],
            )
            newest = "(SELECT MAX(rowid) FROM timings)"
            db.execute(f"DELETE FROM timings WHERE rowid <= {newest} - {_KEPT_TIMINGS}")
            db.execute("COMMIT")

    def _read(self, query: str, values: list[str], parse: Callable[..., _T]) -> list[_T]:
        if not self.path.is_file():
            return []
        try:
            with self._connection() as db:
                db.execute("BEGIN")
                return [] if self._is_blank(db) else [parse(*r) for r in db.execute(query, values)]
        except sqlite3.OperationalError as error:
            warn_unwritable(error)
        except (sqlite3.DatabaseError, ValueError, TypeError) as error:
            set_aside(self.path, error)
        return []

    def _connection(self) -> contextlib.closing[sqlite3.Connection]:
        return contextlib.closing(sqlite3.connect(self.path, _WAIT_S, isolation_level=None))

    def _is_blank(self, db: sqlite3.Connection) -> bool:
        """Raises unless the file is new or is one that this version reads."""
        queries = (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "SELECT COUNT(*) FROM sqlite_master",
        )
        owner, version, tables = (db.execute(query).fetchone()[0] for query in queries)
        if tables and owner != _APPLICATION_ID:
            raise ValueError("it is another program's database")
        refuse_newer(_KIND, self.path, version)
        return not tables
