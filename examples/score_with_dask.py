"""Score an array that is larger than the workers' memory, on a cluster of processes.

Usage: python examples/score_with_dask.py [rows]
"""

import sys

import dask.array
import numpy as np
from dask.distributed import Client, LocalCluster

import reluc

CHUNK_ROWS = 250_000
MEMORY_LIMIT = 600_000_000  # Bytes for each worker.

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    f = reluc.max_affine(rng.normal(size=(64, 8)), rng.normal(size=64))  # A model from reluc.load works alike.
    # Any lazy array will do, such as dask.array.from_zarr(...). Keep each row in one chunk.
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 25_000_000
    X = dask.array.random.default_rng(0).random((rows, f.inputs), chunks=(CHUNK_ROWS, -1))

    # Dask gives each worker one thread through OMP_NUM_THREADS, which reluc follows.
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit=MEMORY_LIMIT, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        y = X.map_blocks(f, drop_axis=1, meta=np.empty(0))
        mean, first = dask.compute(y.mean(), y[:1000])
        assert np.allclose(first, f.reference(X[:1000].compute()))
    print(f"{X.nbytes / 1e9:.1f} GB scored in {2 * MEMORY_LIMIT / 1e9:.1f} GB of memory; the mean is {mean:.2f}")
