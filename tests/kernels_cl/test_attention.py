"""Attention's kernels for each kind of device, with the tensor cores emulated."""

from dataclasses import replace

import numpy as np
import pytest

from calibration.accuracy import relative_error
from calibration.families import builds_of
from kernels_cl.attention import Softmax, examples
from kernels_cl.offers import applicable
from kernels_cl.registry import operations
from tests.helpers import MADE_UP_GPU
from tests.kernels_cl.emulation import Emulating, on_tensor_cores, with_tensor_cores
from tests.kernels_cl.gpu_subset import as_gpu
from tests.kernels_cl.helpers import assert_all_right, results

(ATTENTION,) = operations(["attention"])


@pytest.fixture(scope="module")
def emulating(session):
    return Emulating(session.info, session.queue)


def everywhere(problem, cpu):
    tensor = on_tensor_cores(applicable(problem, with_tensor_cores(cpu, "wgmma")))
    return [*applicable(problem, cpu), *applicable(problem, as_gpu(cpu)), *tensor[:1], *tensor[-1:]]


@pytest.mark.parametrize("instruction", ["wgmma", "mma"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_every_tensor_kernel_on_every_case(emulating, cpu, instruction, dtype):
    device, ran = with_tensor_cores(cpu, instruction), set()
    for problem in ATTENTION.cases(dtype):
        if found := on_tensor_cores(applicable(problem, device)):
            assert_all_right(emulating, problem, found)
            ran.update(each.name for each in found)
    built = {x.launch.kernel.name for x in builds_of(ATTENTION, dtype, device).values()}
    assert ran == {name for name in built if instruction in name}


SPOILT = {
    "a hidden value is NaN": ("v", (199, 2), np.nan, Softmax(0.3)),
    "a hidden value is infinite": ("v", (130, 5), np.inf, Softmax(0.3)),
    "a hidden key is NaN, and replaced": ("k", (199, 1), np.nan, Softmax(0.3)),
    "a hidden key is NaN, and added to": ("k", (199, 1), np.nan, Softmax(0.3, adds=True)),
    "a hidden key is infinite": ("k", (150, 1), -np.inf, Softmax(0.3, adds=True)),
    "a query's NaN weights become 0": ("q", (7, 0), np.nan, Softmax(0.3, zeroed="nan")),
    "a value is huge": ("v", (3, 4), 1e38, Softmax(0.3)),
    "a key is huge": ("k", (0, 4), 1e37, Softmax(0.3)),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", SPOILT)
def test_what_isnt_finite_spreads_as_in_the_written_form(emulating, cpu, normal, name, dtype):
    """Also from tiles that a causal mask hides, and to rows that see no key."""
    operand, place, value, softmax = SPOILT[name]
    problem = replace(
        examples.dense(dtype, (1, 1, 1), 210, 200, (8, 8)), softmax=softmax, reach=-10
    )
    arrays = {x: normal(*problem.operands[x].shape, dtype=dtype) for x in "qkv"}
    with np.errstate(all="ignore"):
        arrays[operand][0, 0, 0][place] = value
        arrays["v"][..., 100, 7] *= np.nan if softmax.zeroed else 1
        q, k, v = (x[0, 0, 0].astype(float) for x in arrays.values())
        scores, seen = q @ k.T * 0.3, np.tri(210, 200, -10, bool)
        scores = np.where(seen, scores, scores - np.inf if softmax.adds else -np.inf)
        weights = np.exp(scores - scores.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        expected = (np.nan_to_num(weights) if softmax.zeroed else weights) @ v
    for candidate, got in results(emulating, problem, everywhere(problem, cpu), **arrays):
        error = relative_error(got[0, 0, 0], expected)
        assert error < candidate.error_bounds[dtype], candidate.name


def test_a_rounded_mask_leaves_a_hidden_row_the_mean(emulating, cpu, normal):
    """Beside float16's least number, scores of a few units vanish."""
    plain = examples.dense("float16", (1, 1, 1), 3, 70, (8, 8))
    problem = replace(examples.masked(plain, "float16", False), softmax=Softmax(0.3, rounds=True))
    arrays = {x: normal(*problem.operands[x].shape, dtype="float16") for x in "qkv"}
    arrays["mask"] = np.full(70, np.finfo(np.float16).min)
    for candidate, got in results(emulating, problem, everywhere(problem, cpu), **arrays):
        assert np.allclose(got, arrays["v"].astype(float).mean(-2), 1e-3, 0), candidate.name


def test_heads_that_share_their_keys_share_their_packing():
    problem = examples.dense("float16", (1, 2, 4), 256, 256, (64, 64))
    k = problem.k.every((range(1), range(2), range(1), range(256), range(64)))
    grouped = replace(problem, k=k.broadcast_to(problem.k.shape), v=k.broadcast_to(problem.k.shape))
    device = replace(MADE_UP_GPU, tensor_cores="mma")
    (whole, *_), (shared, *_) = (on_tensor_cores(applicable(x, device)) for x in (problem, grouped))
    assert whole.scratch()["lines"] == 4 * shared.scratch()["lines"] == 2 * problem.k.unique_bytes
