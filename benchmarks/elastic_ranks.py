"""The programs that `benchmarks.elastic` runs on ranks. Each writes JSON lines to a named pipe.

They import what they need themselves, because torchft's run in an environment of its own.
"""

import collections
import functools
import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

ARRAY_BYTES = 16 << 20
# What a step of the job that is disturbed spends on anything but its all-reduce.
PAUSE = 0.005
WARM_UP = 10


def report(**fields: Any) -> None:
    """Tell the benchmark something."""
    with open(sys.argv[1], "w") as pipe:
        pipe.write(json.dumps({"pid": os.getpid(), **fields}) + "\n")


class Progress:
    """Reports the first step in each group, and what it cost this process to join."""

    def __init__(self) -> None:
        self._began, self._peak = time.monotonic(), _peak_bytes()
        self._group: object = None
        self._transfer = 0.0

    def timed(self, receive: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the function that receives the state."""

        def wrapper(*arguments: Any, **options: Any) -> Any:
            began = time.monotonic()
            state = receive(*arguments, **options)
            self._transfer = time.monotonic() - began
            return state

        return wrapper

    def note(self, group: object, number: int, size: int, leads: Callable[[], bool]) -> None:
        """Note that a step has taken effect."""
        if group != self._group:
            now, self._group = time.monotonic(), group
            costs = {"transfer": self._transfer, "growth": _peak_bytes() - self._peak}
            report(number=number, size=size, at=now, began=self._began, leads=leads(), **costs)


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def _arrays(count: int) -> list[np.ndarray]:
    return [np.full(ARRAY_BYTES // 8, os.getpid(), np.float64) for _ in range(count)]


def endure(arrays: int) -> None:
    """Take steps for ever."""
    import ringleader as rl
    from ringleader.elastic import transfer

    def step(world: rl.Group, state: Any, number: int) -> Any:
        time.sleep(PAUSE)
        assert world.all_reduce(np.ones(1))[0] == world.size
        progress.note(world.epoch, number, world.size, lambda: world.leader == me)
        return state

    # `run_elastic` gets the only reference, as it does when the state is written in the call.
    me, states, progress = rl.ServerDef.from_env().task, [_arrays(arrays)], Progress()
    transfer.receive = progress.timed(transfer.receive)
    rl.run_elastic(step, states.pop(), steps=1 << 60, min_size=2)


def endure_torchft(arrays: int) -> None:
    """Take the same steps under torchft."""
    import torch
    import torchft  # noqa: F401  (before the clock starts)

    state = dict(enumerate(map(torch.from_numpy, _arrays(arrays))))
    progress = Progress()
    manager, _store = _manager(state.update, lambda: state, progress.timed)
    while True:
        manager.start_quorum()
        time.sleep(PAUSE)
        manager.allreduce(torch.ones(1)).wait()
        if manager.should_commit():
            size = manager.num_participants()
            progress.note(size, manager.current_step(), size, bool)


def _manager(load: Any, save: Any, wrap: Any = lambda receive: receive) -> Any:
    import datetime

    import torch.distributed as dist
    import torchft
    from torchft.checkpointing import HTTPTransport

    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    transport = HTTPTransport(datetime.timedelta(seconds=60), 0)  # As by default.
    transport.recv_checkpoint = wrap(transport.recv_checkpoint)
    where = {"store_addr": "127.0.0.1", "store_port": store.port, "rank": 0, "world_size": 1}
    group = torchft.ProcessGroupGloo()
    return torchft.Manager(group, load, save, 2, checkpoint_transport=transport, **where), store


def send(arrays: int) -> None:
    """Time plain messages of a state's size, into new memory as a joiner's are."""
    import ringleader as rl

    with rl.init() as world:
        sent, times = _arrays(arrays), []
        for _ in range(3):
            world.barrier()
            began = time.perf_counter()
            kept = [world.recv(0) if world.rank else world.send(x, 1) for x in sent]
            times.append(time.perf_counter() - began)
            del kept
        if world.rank:
            report(seconds=min(times))


class Clock:
    """Times steps from one's start to the next's, which counts all that is between them."""

    def __init__(self) -> None:
        self._moments: list[float] = []

    def tick(self) -> None:
        """Note that a step begins or ends."""
        self._moments.append(time.perf_counter())

    def read(self) -> tuple[float, float]:
        """Return the mean for a step and for the gap that follows it, and start again."""
        spans, self._moments = np.diff(self._moments[2 * WARM_UP : -1]), []
        return 2 * spans.mean(), spans[1::2].mean()


def _alternate(rounds: int, clock: Clock, **loops: Callable[[], object]) -> None:
    times = collections.defaultdict(list)
    for _ in range(rounds):
        for name, loop in loops.items():
            loop()
            whole, between = clock.read()
            times[name].append(whole)
            times[f"{name}_between"].append(between)
    report(**{name: statistics.median(each) for name, each in times.items()})


def healthy(rounds: int, arrays: int) -> None:
    """Time a step that sums a small gradient for each array, with `run_elastic` and without."""
    import ringleader as rl

    steps, clock = 20_000 // arrays, Clock()
    first = {f"layer{index}": np.zeros(10) for index in range(arrays)}

    def step(world: rl.Group, state: Any, number: int) -> Any:
        clock.tick()
        state = {name: x - 0.1 * world.all_reduce(x - 1) for name, x in state.items()}
        clock.tick()
        return state

    def plain() -> None:
        with rl.init() as world:
            state = first
            for number in range(steps):
                state = step(world, state, number)

    elastic = functools.partial(rl.run_elastic, step, first, steps=steps)
    _alternate(rounds, clock, plain=plain, elastic=elastic)


def _training(clock: Clock) -> tuple[Any, Any, Callable[[Any, Any], None]]:
    import torch
    from torch import nn

    layers = ((nn.Linear(512, 512), nn.BatchNorm1d(512), nn.ReLU()) for _ in range(4))
    model, x = nn.Sequential(*(each for layer in layers for each in layer)), torch.randn(64, 512)

    def step(wrapped: Any, optimizer: Any) -> None:
        clock.tick()
        optimizer.zero_grad()
        (wrapped(x) - x).square().mean().backward()
        optimizer.step()
        clock.tick()

    return model, torch.optim.Adam(model.parameters()), step


def healthy_ddp(rounds: int, steps: int) -> None:
    """Time a DDP step on our backend, with `run_elastic` and without."""
    import torch
    import torch.distributed as dist

    import ringleader.torch

    model, optimizer, step = _training(clock := Clock())

    def plain() -> None:
        dist.init_process_group("ringleader")
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
        for _ in range(steps):
            step(wrapped, optimizer)
        dist.destroy_process_group()

    def elastic() -> None:
        ringleader.torch.run_elastic(
            lambda wrapped, *_: step(wrapped, optimizer), model, optimizer, steps=steps
        )

    _alternate(rounds, clock, plain=plain, elastic=elastic)


def healthy_torchft(rounds: int, steps: int) -> None:
    """Time the same DDP step under torchft."""
    import torchft

    model, optimizer, step = _training(clock := Clock())
    manager, _store = _manager(model.load_state_dict, model.state_dict)
    parts = torchft.DistributedDataParallel(manager, model), torchft.Optimizer(manager, optimizer)
    _alternate(rounds, clock, torchft=lambda: [step(*parts) for _ in range(steps)])


if __name__ == "__main__":
    globals()[sys.argv[2]](*map(int, sys.argv[3:]))
