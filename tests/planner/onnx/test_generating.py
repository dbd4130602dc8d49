"""Whole decoders, token by token."""

import itertools

import onnx
import pytest

from benchmarks import decoder_peers
from benchmarks.decoders import by_plan, random_llama
from examples.generate_text import MODEL, generated, planned
from tests.helpers import ROOT, run_python

PROMPT, COUNT = list(range(5, 60)), 20
"""The cache outgrows its first room on the way."""


@pytest.fixture(scope="module")
def llama():
    return random_llama((64, 96, 2, 4, 2), 208, False, "float32")


def tokens_of(generator):
    return list(itertools.islice(generator, COUNT))


@pytest.mark.parametrize("is_narrow", [False, True])
def test_tokens_equal_onnxruntimes(is_narrow, llama, from_onnx, tmp_path):
    model = decoder_peers.onnx_decoder(*llama)
    onnx.save(
        decoder_peers.in_four_bits(model, 1) if is_narrow else model, path := tmp_path / "m.onnx"
    )
    expected = tokens_of(decoder_peers.by_onnxruntime(path, len(PROMPT) + COUNT, 1)(PROMPT))
    assert len(set(expected)) > COUNT // 2
    plan = from_onnx(path, carry="auto")
    for _ in range(2):
        assert tokens_of(by_plan(plan, PROMPT)) == expected
    if not is_narrow:
        written = planned(*llama, device="cpu", effort="estimate")
        assert tokens_of(generated(written, PROMPT)) == expected


def test_the_example_says_what_transformers_says(download, calibrated):
    """The text is the greedy one of transformers 5.27, in float32."""
    download(MODEL, "model.safetensors")
    example = ROOT / "examples" / "generate_text.py"
    done = run_python(example, "Why is the sky blue?", "--most-tokens", "24", "--device", "cpu")
    assert done.returncode == 0, done.stderr
    predicted, text, measured = done.stdout.splitlines()
    assert predicted.startswith("predicted: ")
    assert measured.startswith("measured: ")
    assert text == (
        "The sky blue is a result of the way our eyes perceive the color blue. When sunlight "
        "enters the Earth's atmosphere,"
    )
