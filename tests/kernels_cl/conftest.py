import pytest

from kernels_cl.runtime.session import Session


@pytest.fixture(scope="package")
def runs(calibrated, session):
    """A session of its own, so that later tests don't spend time storing the binaries made here."""
    return Session(session.info, session.queue)
