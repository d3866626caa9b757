"""Fits an ordinary scikit-learn pipeline to one array that is split over four workers.

The data is scikit-learn's copy of the UCI set "Optical Recognition of Handwritten Digits", by
E. Alpaydin and C. Kaynak. Run it with `python examples/sharded_digits.py`.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

# SciPy reads this once, when it is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

import numpy as np
import sklearn
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ringleader as rl


def fit_and_predict(images: Any, labels: Any) -> tuple[Any, float]:
    """Train on the even rows, and return the predictions for the odd ones, and their accuracy."""
    model = make_pipeline(StandardScaler(), PCA(30, svd_solver="full"), LogisticRegression(C=0.1))
    predicted = model.fit(images[::2], labels[::2]).predict(images[1::2])
    return predicted, accuracy_score(labels[1::2], predicted)


def main() -> None:
    """Run the same function on NumPy's arrays and on sharded ones."""
    sklearn.set_config(array_api_dispatch=True)
    images, labels = load_digits(return_X_y=True)
    expected, _ = fit_and_predict(images, labels)

    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "images.npy"), images)
        np.save(Path(folder, "labels.npy"), labels)
        with rl.LocalCluster(4, data_root=folder) as cluster, rl.connect(cluster) as ctx:
            sharded = rl.ShardedDevice(ctx.tasks)
            x, y = (rl.load(name, device=sharded) for name in ("images.npy", "labels.npy"))
            for shard in sharded.shards(x):
                print(f"{shard.device} has read {len(shard)} of the {len(x)} images")
            predicted, accuracy = fit_and_predict(x, y)
            print(f"accuracy: {accuracy:.1%}")
            print(f"predictions that differ from NumPy's: {int((predicted != expected).sum())}")


if __name__ == "__main__":
    main()
