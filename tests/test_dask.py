"""Pickled plans on a local cluster of two processes."""

import os

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import planner as pl
from examples.dask_blocks import classify
from tests.helpers import assert_close, wide


@pytest.fixture(scope="module")
def client(calibrated):
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


def test_a_plan_is_the_function_of_map_blocks(client, normal):
    x, w = normal(64, 12), normal(12, 12)
    plan = pl.plan(lambda x: np.maximum(x @ w, 0), x[:8], device="cpu")
    blocks = da.from_array(x, (8, 12)).map_blocks(plan, dtype=np.float32)
    workers = list(client.run(os.getpid))
    assert len(workers) == 2
    for worker in workers:
        got = client.compute(blocks, workers=[worker]).result()
        assert_close(got, np.maximum(np.matmul(*wide(x, w)), 0))


def test_each_worker_uses_its_own_store(client, tmp_path):
    plan = pl.plan(lambda x: x @ x, pl.Spec((8, 8)), device="cpu")
    first, second = client.run(os.getpid)
    client.run(lambda: os.environ.update(CLPLAN_HOME=str(tmp_path)), workers=[second])
    sources = [
        client.submit(lambda plan: plan.explain()["source"][0], plan, workers=[each], pure=False)
        for each in (first, second)
    ]
    assert client.gather(sources) == ["calibrated", "uncalibrated"]


def test_the_example(client, normal):
    x, hidden, last = normal(40, 6), normal(6, 9), normal(9, 3)
    expected = np.exp(np.maximum(np.matmul(*wide(x, hidden)), 0) @ last)
    got = classify(client, da.from_array(x, (10, 6)), hidden, last)
    assert_close(got, expected / expected.sum(1, keepdims=True))
