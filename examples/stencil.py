"""Heat spreads through a plate whose rows are split among the ranks.

    ringleader run -n 4 examples/stencil.py

Each rank keeps a halo: a copy of the row above its own, and of the row below. At the plate's edges
there is no neighbour, so there the halo keeps the edge's temperature.
"""

import numpy as np

import ringleader as rl

ROWS, COLUMNS, STEPS = 62, 48, 500


def new_plate() -> np.ndarray:
    """Return a cold plate inside its four edges, of which the top and the left are hot."""
    plate = np.zeros((ROWS + 2, COLUMNS + 2))
    plate[0], plate[:, 0] = 100, 50
    return plate


def relax(grid: np.ndarray) -> None:
    """Set each inner cell to the mean of its four neighbours."""
    grid[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4


def swap_halos(world: rl.Group, strip: np.ndarray) -> None:
    """Pass the first row up and the last row down, straight into the neighbours' halos."""
    above = world.rank - 1 if world.rank > 0 else None
    below = world.rank + 1 if world.rank < world.size - 1 else None
    world.sendrecv(strip[1], dst=above, src=below, out=strip[-1])
    world.sendrecv(strip[-2], dst=below, src=above, out=strip[0])


def main() -> None:
    """Relax the plate in strips, and then in one process, to the same bits."""
    with rl.init() as world:
        rows = np.array_split(range(1, ROWS + 1), world.size)[world.rank]
        strip = new_plate()[rows[0] - 1 : rows[-1] + 2].copy()
        for _ in range(STEPS):
            swap_halos(world, strip)
            relax(strip)
        together = world.gather(strip[1:-1])

        if world.rank == 0:
            alone = new_plate()
            for _ in range(STEPS):
                relax(alone)
            gap = np.abs(together - alone[1:-1]).max()
            print(f"after {STEPS} steps on {world.size} ranks, the mean is {together.mean():.2f}")
            print(f"the plate differs from one process's by {gap:.1e}")
            assert gap == 0


if __name__ == "__main__":
    main()
