"""Counts primes on a task farm: rank 0 hands the next range of numbers to whichever rank is free.

    ringleader run -n 4 examples/task_farm.py

Tasks and answers are plain Python values. A faster rank simply comes back for more.
"""

import collections
import math

import numpy as np

import ringleader as rl

LIMIT, SPAN = 10_000_000, 250_000


def count_primes(start: int, stop: int) -> int:
    """Sieve one range of numbers."""
    is_prime = np.arange(start, stop) > 1
    for factor in range(2, math.isqrt(stop) + 1):
        first = max(factor, math.ceil(start / factor)) * factor
        is_prime[first - start :: factor] = False
    return int(is_prime.sum())


def work(world: rl.Group) -> None:
    """Ask for a task. From then on, each answer asks for the next."""
    world.send_object(None, 0)
    while task := world.recv_object(0):
        world.send_object(count_primes(**task), 0)


def hand_out(world: rl.Group) -> None:
    """Give a task to each rank that speaks up, or None once there are no more."""
    tasks = [{"start": start, "stop": start + SPAN} for start in range(0, LIMIT, SPAN)]
    primes, working, finished = 0, world.size - 1, collections.Counter[int]()
    while working:
        message = world.probe(rl.ANY, timeout=1)
        if message is None:
            print(f"waiting for {working} ranks, with {len(tasks)} tasks to go")
            continue
        if (answer := world.recv_object(message.src)) is not None:
            primes += answer
            finished[message.src] += 1
        if tasks:
            world.send_object(tasks.pop(), message.src)
        else:
            world.send_object(None, message.src)
            working -= 1

    for rank, count in sorted(finished.items()):
        print(f"rank {rank} did {count} tasks")
    print(f"there are {primes:,} primes below {LIMIT:,}")


def main() -> None:
    """Rank 0 is the farmer, and the others work."""
    with rl.init() as world:
        if world.size < 2:
            raise SystemExit("a farm needs two ranks or more")
        if world.rank == 0:
            hand_out(world)
        else:
            work(world)


if __name__ == "__main__":
    main()
