from dataclasses import replace
from functools import partial

import numpy as np
import pyopencl as cl
import pytest

import planner as pl
from kernels_cl.runtime.launching import BoundLaunch
from tests.planner.models import Steady

S = pl.Spec
X = np.ones((4, 4), np.float32)


@pytest.mark.parametrize(
    ("function", "args", "options", "message"),
    [
        (np.matmul, [S((3, 4)), S((5, 6))], {}, "4 columns and the second has 5 rows"),
        (np.matmul, [S((2, 3, 4)), S((5, 4, 6))], {}, r"batch axes.*don't broadcast"),
        (np.matmul, [S(()), S(3)], {}, "a scalar has no matrix product"),
        (np.add, [S(3), S(4)], {}, "don't broadcast"),
        (np.negative, [X.astype(complex)], {}, "not in complex128"),
        (np.matmul, [X.tolist(), X], {}, "list of numbers isn't an array"),
        (np.matmul, ["X", X], {}, "Argument 0 is a str"),
        (lambda a, b: a, [X], {}, "can't be called with 1 arrays"),
        (X, [X], {}, "takes a function first"),
        (lambda x: None, [X], {}, "returned None"),
        (np.linalg.eig, [X], {}, r"can't plan np\.linalg\.eig"),
        (lambda x: x.byteswap(), [X], {}, r"method \.byteswap"),
        (lambda x: x if x else -x, [X], {}, "tested by `if`"),
        (lambda x: x.reshape(5, -1), [X], {}, "can't be reshaped"),
        (lambda x: x.transpose(0, 0), [X], {}, "each of the 2 axes once"),
        (np.matmul, [X, X], {"efort": 1}, "Unknown option 'efort'. Use one of: device"),
        (np.matmul, [X, X], {"precision": "TF"}, "Unknown precision 'TF'. Use one of: fp32, tf32"),
        (np.matmul, [X, X], {"effort": "most"}, "Unknown effort 'most'. Use one of: estimate"),
        (np.matmul, [X, X], {"tune_budget": -1}, "isn't seconds"),
        (np.matmul, [X, X], {"log": "no/such/folder/log"}, "Can't write the log"),
        (np.matmul, [X, X], {"device": "tpu"}, r"Unknown device 'tpu'.*cpu:0"),
        (np.matmul, [X, X], {"device": ["cpu", "tpu"]}, "Unknown device 'tpu'"),
        (np.matmul, [X, X], {"device": []}, r"Unknown device \[\]"),
        (np.matmul, [X, X], {"parallel": "no"}, "must be True or False"),
        (np.matmul, [X, X], {"passes": ["fusion"]}, "isn't a list of passes"),
        (np.matmul, [X, X], {"pin": "blocked"}, "must map steps to names"),
        (np.matmul, [X, X], {"pin": {"gemm": "blocked"}}, "Unknown operation to pin"),
        (np.matmul, [X, X], {"pin": {3: "blocked"}}, "no step 3"),
        (np.matmul, [X, X], {"pin": {0: "tiled"}}, r"'tiled' can't apply.*strategies.*blocked"),
        (np.matmul, [S((10**6, 8)), S((8, 10**6))], {}, r"3\.64 TiB.*smaller parts"),
        (np.matmul, [S(2**31), S(2**31)], {}, r"past the limit"),
    ],
)
def test_planning_errors_name_the_cause(plan, function, args, options, message):
    with pytest.raises(pl.PlannerError, match=message):
        plan(function, *args, **options)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, -1), "f4"), ((2.5,), "f4"), (2, "f3"), (2, complex)]
)
def test_bad_specs(shape, dtype):
    with pytest.raises(pl.PlannerError):
        pl.Spec(shape, dtype)


@pytest.mark.parametrize("on_device", [False, True])
def test_bad_calls_fail_before_any_kernel_runs(plan, monkeypatch, on_device):
    planned = plan(np.matmul, X, X)
    put = planned.put if on_device else np.copy
    a, b = put(X), put(X)
    planned(a, b)
    monkeypatch.setattr(BoundLaunch, "enqueue", None)
    calls = {
        "takes 2 arguments, and was given 1": ([a], None),
        r"shape \(4, 3\), and the plan is for \(4, 4\)": ([a, put(X[:, :3])], None),
        r"is float64, and the plan is for float32.*astype": ([a, put(X.astype(float))], None),
        "is a list": ([a, X.tolist()], None),
        "`out` array 0 has the shape": ([a, b], put(X[:2])),
        "takes 1 `out` array, and was given 2": ([a, b], (put(X), put(X))),
        "read-only": ([a, b], np.broadcast_to(X, X.shape)),
        "shares memory": ([a, b], b),
    }
    for message, (arrays, out) in calls.items():
        with pytest.raises(pl.PlannerError, match=message):
            planned(*arrays, out=out)


def test_limits_of_the_device(cpu):
    plan = partial(pl.plan, device=Steady(replace(cpu, float64=False, memory_bytes=10**6)))
    with pytest.raises(pl.PlannerError, match=r"can't compute in float64.*never narrows"):
        plan(lambda x: x @ x, S((4, 4), float))
    with pytest.raises(pl.PlannerError, match=r"of memory, and cpu:0 .* has 977 KiB"):
        plan(lambda x: x @ x, S((400, 400)))


def test_an_out_of_order_queue_is_refused(plan, session):
    queue = cl.CommandQueue(
        session.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    )
    with pytest.raises(pl.PlannerError, match="out of order"):
        plan(np.matmul, X, X, device=queue)
