"""Scores the rows of an npy file on Dask workers, and saves the model's first output.

A plan pickles as its model and options, so each worker prepares it once, for its own best device.
Needs `pip install distributed`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from numpy.typing import NDArray

import ferrule


def score(rows: NDArray[Any], plan: ferrule.Plan) -> NDArray[Any]:
    return np.asarray(plan.run({plan.inputs[0].name: rows})[plan.outputs[0].name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("rows", type=Path)
    parser.add_argument("scores", type=Path)
    parser.add_argument("--scheduler", help="its address; by default, two workers start on this machine")
    parser.add_argument("--batch", type=int, default=256)
    arguments = parser.parse_args()

    # Loaded from bytes, the model travels with the plan. Loaded from a path, the workers must see that path.
    plan = ferrule.load(arguments.model.read_bytes()).prepare()
    rows = np.load(arguments.rows)
    batches = [rows[start : start + arguments.batch] for start in range(0, len(rows), arguments.batch)]

    cluster = arguments.scheduler or LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with Client(cluster) as client:
        shared_plan = client.scatter(plan, broadcast=True, hash=False)
        scores = client.gather(client.map(score, batches, plan=shared_plan))
        print(f"scored {len(rows)} rows on {len(client.nthreads())} workers")
    np.save(arguments.scores, np.concatenate(scores))


if __name__ == "__main__":
    main()
