import contextlib
import os
import sqlite3
import subprocess
import sys
import warnings

import pytest

import planner as pl
from calibration.decisions import Decision, DecisionCache, Timing
from costmodels import Work
from tests.helpers import MADE_UP_GPU, ROOT

DECISION = Decision("key", "problem", "m1 n1 k1", "winner", ("a", "b"))
TIMING = Timing("m1 n1 k1", (Work("a", 1, (2.0, 3, True), 3.0, "float32", 4.0, 5.0),), 1e-3)
WRITER = """
import sys
from calibration.decisions import Decision, DecisionCache
from tests.helpers import MADE_UP_GPU
for number in range(int(sys.argv[2])):
    many = [Decision(sys.argv[1], f"{number} {part}", "", "w" * 3000, ()) for part in range(10)]
    assert DecisionCache(MADE_UP_GPU).store(many, [])
    print(number, flush=True)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    return DecisionCache(MADE_UP_GPU)


def writer(name, count):
    command = [sys.executable, "-c", WRITER, name, str(count)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)


def test_what_is_stored_comes_back(cache):
    assert (cache.decisions(), cache.timings()) == ([], [])
    for _ in range(2):
        assert cache.store([DECISION], [TIMING])
    assert (cache.decisions("key"), cache.decisions("other"), cache.timings()) == (
        [DECISION],
        [],
        [TIMING],
    )


def test_several_processes_write_at_once(cache):
    for process in [writer(name, 20) for name in "abcd"]:
        process.communicate()
        assert process.returncode == 0
    assert len(cache.decisions()) == 4 * 20 * 10


def test_a_killed_writer_loses_nothing_that_was_stored(cache):
    for name in "abc":
        with writer(name, 10**6) as process:
            for _ in range(5):
                process.stdout.readline()
            process.kill()
    for name in "abc":
        count = len(cache.decisions(name))
        assert count >= 50
        assert count % 10 == 0


def other_programs(path):
    path.unlink()
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE theirs (x)")


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_text("not a database, though long enough to be taken for one" * 9),
        other_programs,
    ],
)
def test_a_damaged_or_foreign_cache_is_set_aside_with_one_warning(cache, damage):
    cache.store([DECISION], [TIMING])
    damage(cache.path)
    before = cache.path.read_bytes()
    with pytest.warns(pl.PlannerWarning, match="set aside") as warned:
        assert (cache.decisions(), cache.store([DECISION], [])) == ([], True)
    assert len(warned) == 1
    assert cache.path.with_suffix(".damaged").read_bytes() == before
    assert cache.decisions() == [DECISION]


def test_a_newer_cache_is_refused_and_left_alone(cache):
    cache.store([DECISION], [])
    with contextlib.closing(sqlite3.connect(cache.path)) as db:
        db.execute("PRAGMA user_version = 99")
    before = cache.path.read_bytes()
    for use in (cache.decisions, lambda: cache.store([DECISION], [])):
        with pytest.raises(pl.PlannerError, match=r"tuning\.sqlite has format version 99"):
            use()
    assert cache.path.read_bytes() == before


def test_a_full_store_costs_a_warning_and_keeps_the_rest(cache, monkeypatch):
    cache.store([DECISION], [])
    connect = sqlite3.connect

    def full(*args, **options):
        db = connect(*args, **options)
        db.execute("PRAGMA max_page_count = 1")
        return db

    monkeypatch.setattr(sqlite3, "connect", full)
    with pytest.warns(pl.PlannerWarning, match="full"):
        assert not cache.store([DECISION._replace(problem="x" * 10**5)], [])
    assert cache.decisions() == [DECISION]


def test_the_timeout_is_given_by_keyword_as_python_3_15_demands(cache, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **options: connect(path, **options))
    assert cache.store([DECISION], [TIMING])
    assert cache.decisions() == [DECISION]


@pytest.mark.filterwarnings("ignore::planner.PlannerWarning")
@pytest.mark.parametrize(
    "error",
    [TypeError, ValueError, PermissionError, sqlite3.ProgrammingError, sqlite3.OperationalError],
)
def test_no_other_error_counts_as_damage(cache, monkeypatch, error):
    def failing(*args, **options):
        raise error

    cache.store([DECISION], [TIMING])
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", failing)
        for use in (cache.decisions, cache.timings, lambda: cache.store([DECISION], [])):
            with contextlib.suppress(TypeError, ValueError):
                assert not use()
    assert list(cache.path.parent.iterdir()) == [cache.path]
    assert cache.decisions() == [DECISION]


def test_a_second_damaged_file_leaves_the_first(cache):
    cache.store([], [])
    for text in ("first" * 99, "second" * 99):
        cache.path.write_text(text)
        with pytest.warns(pl.PlannerWarning, match="set aside"):
            cache.decisions()
    aside = {each.name: each.read_text()[:5] for each in cache.path.parent.glob("*.damaged")}
    assert aside == {"tuning.damaged": "first", "tuning.2.damaged": "secon"}


@pytest.mark.parametrize("hold", ["BEGIN EXCLUSIVE", "BEGIN IMMEDIATE", "BEGIN"])
def test_a_held_lock_costs_one_wait_and_one_warning(cache, monkeypatch, hold):
    cache.store([DECISION], [])
    connect, waits_s = sqlite3.connect, []

    def noting(path, timeout, **options):
        waits_s.append(timeout)
        return connect(path, timeout=0, **options)

    monkeypatch.setattr(sqlite3, "connect", noting)
    with contextlib.closing(connect(cache.path, isolation_level=None)) as other:
        other.execute(hold)
        other.execute("SELECT * FROM decisions").fetchall()
        with pytest.warns(pl.PlannerWarning, match=r"lock on .*tuning\.sqlite") as warned:  # noqa: PT031
            for _ in range(3):
                assert not DecisionCache(MADE_UP_GPU).store([], [TIMING])
                DecisionCache(MADE_UP_GPU).decisions()
        assert (len(warned), sum(waits_s)) == (1, 1)
        with pytest.raises(pl.PlannerError, match="lock on"):
            DecisionCache(MADE_UP_GPU, needed=True).store([], [TIMING])
    assert cache.store([], [TIMING])
    assert (cache.decisions(), waits_s[-1]) == ([DECISION], 1)


def test_the_wait_goes_on_while_other_writers_take_turns(cache, monkeypatch):
    cache.store([DECISION], [])
    monkeypatch.setattr("calibration.decisions._WAIT_S", 0)
    connect, turns = sqlite3.connect, [3, 2, 1]
    with contextlib.closing(connect(cache.path, isolation_level=None)) as other:

        def after_another_writer(*args, **options):
            other.rollback()
            if turns:
                os.utime(cache.path, (0, turns.pop()))
                other.execute("BEGIN IMMEDIATE")
            return connect(*args, **options)

        monkeypatch.setattr(sqlite3, "connect", after_another_writer)
        with warnings.catch_warnings(action="error"):
            assert cache.store([], [TIMING])
