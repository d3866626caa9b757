"""Clusters points that are sharded over workers. Only sums and counts cross the network.

Run it with `python examples/kmeans.py`.
"""

import numpy as np

import ringleader as rl
import ringleader.array as xp

TRUE_CENTRES = np.array([[0.0, 0.0], [8.0, 1.0], [-3.0, 9.0], [6.0, -8.0]])
POINTS_EACH = 20_000


def squared_distances(points: rl.Tensor, centres: rl.Tensor) -> rl.Tensor:
    """Return a row for each point, with a column for each centre."""
    return xp.sum(xp.square(points[:, None] - centres), axis=-1)


def spread_out(points: rl.Tensor, count: int) -> rl.Tensor:
    """Pick points that are far from each other, to start from."""
    centres = points[:1]
    for _ in range(count - 1):
        farthest = xp.argmax(xp.min(squared_distances(points, centres), axis=1))
        centres = xp.concat([centres, points[farthest][None]])
    return centres


def main() -> None:
    """Run Lloyd's algorithm until the centres stand still."""
    with rl.LocalCluster(3) as cluster, rl.connect(cluster) as ctx:
        parallel, k = rl.ParallelDevice(ctx.tasks), len(TRUE_CENTRES)
        with parallel:
            seed = parallel.device_ids()
            blobs = xp.random.integers(0, k, POINTS_EACH, seed=[seed, 0])
            points = xp.asarray(TRUE_CENTRES)[blobs] + xp.random.normal((POINTS_EACH, 2), seed=seed)
        start = spread_out(parallel.unpack(points)[0], k)
        centres, rounds, moved = parallel.pack(ctx.broadcast(start, ctx.tasks)), 0, True

        while moved:
            with parallel:
                nearest = xp.argmin(squared_distances(points, centres), axis=1)
                members = xp.astype(xp.arange(k)[:, None] == nearest, xp.float64)
                sums = parallel.all_reduce(members @ points)
                counts = parallel.all_reduce(xp.sum(members, axis=1, keepdims=True))
                centres, before = sums / counts, centres
                shift = xp.max(abs(centres - before))
            rounds, moved = rounds + 1, float(parallel.unpack(shift)[0]) > 1e-9

        found = parallel.unpack(centres)[0]
        error = xp.sqrt(xp.max(xp.min(squared_distances(found, TRUE_CENTRES), axis=0)))
        print(found.numpy().round(2), f"\nafter {rounds} rounds, off by {error:.1e}")


if __name__ == "__main__":
    main()
