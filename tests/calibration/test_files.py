"""Writing to a user's path, as `plan.save`, `trace`, `save_html` and the command do."""

import contextlib
import errno
import os
import stat
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import planner as pl
from calibration import files
from tests.helpers import ROOT

NOBODY = 65534
WRITE = """
import os, pathlib, sys
from calibration.files import write
{}
write(pathlib.Path(sys.argv[1]), b"new")
"""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root may give a file away.")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("x.plan").write_bytes(b"the old one")
    return Path("x.plan")


@contextlib.contextmanager
def without_privileges():
    """No mode holds root back, so it acts as another user, who owns the folder."""
    user = os.geteuid()
    if user == 0:
        for each in (".", *os.listdir()):
            os.chown(each, NOBODY, -1)
        os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def writer(path, prelude="", **options):
    command = [sys.executable, "-c", WRITE.format(prelude), os.path.abspath(path)]
    return subprocess.Popen(command, cwd=ROOT, **options)


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755], ids=oct)
def test_the_mode_stays_and_is_never_wider_on_the_way(path, monkeypatch, mode):
    path.chmod(mode)
    real, made = os.open, []

    def noting(*arguments):
        made.append(os.fstat(descriptor := real(*arguments)).st_mode & 0o777)
        return descriptor

    monkeypatch.setattr(os, "open", noting)
    files.write(path, b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", mode)
    assert {each | mode for each in made} == {mode}


@as_root
def test_the_owner_stays(path):
    os.chown(path, NOBODY, NOBODY)
    files.write(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid) == (NOBODY, NOBODY)


def test_a_group_that_cant_stay_passes_on_no_rights(path, monkeypatch):
    path.chmod(0o664)
    monkeypatch.setattr(os, "fchown", failing(errno.EPERM))
    files.write(path, b"new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


def test_an_access_list_stays(path):
    entries = [(1, 6, -1), (2, 6, NOBODY), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    name = "system.posix_acl_access"
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    try:
        os.setxattr(path, name, acl)
    except (AttributeError, OSError):
        pytest.skip("This file system has no access lists.")
    files.write(path, b"new")
    assert os.getxattr(path, name) == acl


@pytest.mark.parametrize("target", ["x.plan", "missing.plan", "n" * 255])
def test_a_links_target_is_written(path, target):
    Path("link").symlink_to(target)
    files.write(Path("link"), b"new")
    assert (Path("link").is_symlink(), Path(target).read_bytes()) == (True, b"new")


@pytest.mark.parametrize("name", [".", "loop", "x.plan/y", "a\0b"], ids=ascii)
def test_what_is_no_file_is_refused(path, name):
    Path("loop").symlink_to("loop")
    with pytest.raises(pl.PlannerError):
        files.write(Path(name), b"new")
    assert (sorted(os.listdir()), Path("loop").is_symlink()) == (["loop", "x.plan"], True)


def test_a_tilde_is_the_home_folder(path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("~/y.plan", "~old.plan"):
        files.write(Path(name), b"new")
        assert files.read(Path(name)) == b"new"
    assert sorted(os.listdir()) == ["home", "x.plan", "~old.plan"]


def test_a_pipe_is_written_and_stays_one(path):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write(Path("pipe"), b"new")
        assert (reader.read(), Path("pipe").is_fifo()) == (b"new", True)


def test_standard_output_that_goes_to_a_file_is_added_to(path):
    Path("out").symlink_to("/dev/stdout")
    with path.open("ab") as log, writer("out", "print(end=', ')", stdout=log) as process:
        assert process.wait() == 0
    assert path.read_bytes() == b"the old one, new"


def test_a_read_only_file_is_refused(path):
    path.chmod(0o444)
    with without_privileges(), pytest.raises(pl.PlannerError, match="Permission denied"):
        files.write(path, b"new")
    assert path.read_bytes() == b"the old one"


@pytest.mark.parametrize("data", [b"new", b"one that is longer than the old"])
def test_a_file_that_is_a_mount_point_is_written_in_place(path, monkeypatch, data):
    monkeypatch.setattr(Path, "replace", failing(errno.EBUSY))
    files.write(path, data)
    assert (path.read_bytes(), os.listdir()) == (data, ["x.plan"])


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(pl.PlannerError, match="No space"):
        files.write(path, b"new")
    assert (path.read_bytes(), os.listdir()) == (b"the old one", ["x.plan"])


def test_a_temporary_file_is_cleared_once_its_writer_is_dead(path):
    stall = "os.fsync = lambda _: (print(flush=True), input())"
    with writer(path, stall, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        (scratch,) = Path().glob(".*.tmp")
        os.utime(scratch, (0, 0))
        files.write(Path("y.plan"), b"new")
        assert scratch.exists()
        scratch.touch()
        process.kill()
    files.write(Path("y.plan"), b"new")
    assert (sorted(os.listdir()), path.read_bytes()) == (["x.plan", "y.plan"], b"the old one")


def test_without_locks_only_old_temporary_files_of_ours_are_cleared(path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", failing(errno.ENOLCK))
    ours, named, theirs = (Path(f".{x}.0123456789ab.tmp") for x in ("clplan", "x.plan", "other"))
    for old in (False, True):
        for each in (ours, named, theirs):
            each.write_text("half")
            os.utime(each, (0, 0) if old else None)
        files.write(path, b"new")
        assert (ours.exists(), named.exists(), theirs.exists()) == (not old, not old, True)
