"""Runs one plan on every block of a Dask array, on workers that each have their own device.

    python examples/dask_blocks.py [SCHEDULER_ADDRESS]

Without an address it starts two local workers. It needs `pip install 'dask[array,distributed]'`.
"""

import sys

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import planner as pl

ROWS, FEATURES, CLASSES = 2048, 128, 10


def classify(client: Client, samples: da.Array, hidden: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The probability of each class for each row. All blocks have one shape, as a plan needs."""

    def network(x: np.ndarray) -> np.ndarray:
        return pl.softmax(np.maximum(x @ hidden, 0) @ last)

    plan = pl.plan(network, pl.Spec(samples.chunksize, samples.dtype))
    # As a task of its own, the plan is unpickled once on each worker, and not for each block.
    shared = dask.delayed(plan, traverse=False)
    result = da.map_blocks(
        lambda block, plan: plan(block),
        samples,
        shared,
        chunks=(samples.chunks[0], last.shape[1]),
        meta=np.empty((0, 0), samples.dtype),
    )
    return client.compute(result).result()


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8 * ROWS, FEATURES), np.float32)
    hidden = rng.standard_normal((FEATURES, 256), np.float32) / 11
    last = rng.standard_normal((256, CLASSES), np.float32) / 16
    cluster = sys.argv[1] if sys.argv[1:] else LocalCluster(n_workers=2, dashboard_address=None)
    with Client(cluster) as client:
        got = classify(client, da.from_array(x, (ROWS, FEATURES)), hidden, last)
    if isinstance(cluster, LocalCluster):
        cluster.close()
    expected = np.exp(np.maximum(x @ hidden, 0) @ last)
    error = abs(got - expected / expected.sum(1, keepdims=True)).max()
    print(f"Classified {len(got):,} rows. The largest difference from NumPy is {error:.1e}.")


if __name__ == "__main__":
    main()
