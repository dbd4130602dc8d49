from functools import partial

import pytest

import planner as pl


@pytest.fixture
def from_onnx(calibrated):
    return partial(pl.from_onnx, device="cpu", effort="estimate")


@pytest.fixture(scope="session")
def download():
    """A file from huggingface.co. Without a connection or a copy, the test is skipped."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    def path_of(repository, name):
        try:
            return hf_hub_download(repository, name)
        except LocalEntryNotFoundError:
            pytest.skip(f"{repository} can't be downloaded")

    return path_of
