import os
import shutil

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import planner as pl
from calibration import sampling
from kernels_cl.home import home
from kernels_cl.runtime.session import session_of

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _store(tmp_path_factory):
    """No test sees the user's own store, or their choice of device."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLPLAN_HOME", str(tmp_path_factory.mktemp("store")))
        for name in ("PYOPENCL_CTX", "CLPLAN_TENSOR_CORES"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _brief_reports(monkeypatch):
    for name in ("MEASURING_S", "KEPT_S"):
        monkeypatch.setattr(f"planner.api.reports.{name}", 0.0)


@pytest.fixture(scope="session")
def cpu(_store):
    return next(info for info in pl.devices() if info.kind == "cpu")


@pytest.fixture(scope="session")
def session(cpu):
    return session_of(cpu)


@pytest.fixture(scope="session")
def calibrated(cpu, tmp_path_factory):
    """A real calibration of every kernel, on fewer samples. Parallel workers would spoil each
    other's timings, so the first makes it and the others wait for a copy."""
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "calibrated"
    with FileLock(shared.with_suffix(".lock")), pytest.MonkeyPatch.context() as patch:
        if shared.exists():
            shutil.copytree(shared, home(), dirs_exist_ok=True)
        few_samples(patch)
        model = pl.calibrate(cpu, progress=False)
        if not shared.exists():
            shutil.copytree(home(), shared)
    return model


@pytest.fixture
def quick_sampling(monkeypatch):
    few_samples(monkeypatch)


def few_samples(patch):
    patch.setattr(sampling, "_TUNED_QUOTA", 20)
    patch.setattr(sampling, "_OTHER_QUOTA", 14)


@pytest.fixture
def new_store(calibrated, tmp_path, monkeypatch):
    """A store with the binaries and no profile."""
    folder = tmp_path / "store"
    shutil.copytree(home(), folder, ignore=shutil.ignore_patterns("profile.*", "samples.*"))
    monkeypatch.setitem(os.environ, "CLPLAN_HOME", str(folder))
    return folder


@pytest.fixture
def own_store(calibrated, tmp_path, monkeypatch):
    """A calibrated store with no decisions or verdicts, which no other test sees."""
    shutil.copytree(
        home(), tmp_path / "store", ignore=shutil.ignore_patterns("tuning.*", "checks.*")
    )
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype="float32": rng.standard_normal(shape).astype(dtype)
