"""Ranks make collectives from callbacks, each with delays of its own to upset the order."""

import copy
import datetime
import os
import random
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import ringleader.torch  # noqa: F401

dist.init_process_group("ringleader")
RANK, SIZE, OTHER = dist.get_rank(), dist.get_world_size(), dist.new_group()
delays = random.Random(RANK)


def dawdle():
    time.sleep(delays.choice([0, 0, 0.001, 0.004]))


def total(value, group=None):
    """Start a sum. All have one shape, so nothing but the result shows a wrong pairing."""
    dawdle()
    x = torch.full((3,), float(value))
    return dist.all_reduce(x, group=group, async_op=True).get_future()


def check(future, value):
    assert future.wait()[0].tolist() == [value * SIZE] * 3


def random_program(seed):
    """Every rank attaches the same callbacks to the same futures, in any tree."""
    choose, values = random.Random(seed).choice, iter(range(1, 100))
    futures, sums = [total(0)], []

    def sum_of(value, group, is_nested):
        def callback(_=None):
            sums.append((future := total(value, group), value))
            if is_nested:
                future.then(lambda _: check(total(-value, group), -value)).wait()

        return callback

    for _ in range(8):
        callback = sum_of(next(values), choose([None, None, OTHER]), choose([False, True]))
        dawdle()
        match choose(["call", "blocking", "then", "then", "done", "collect"]):
            case "call":
                futures.append(total(value := next(values), choose([None, OTHER])))
                sums.append((futures[-1], value))
            case "blocking":
                dist.all_reduce(x := torch.full((3,), 100.0))
                assert x[0] == 100 * SIZE
            case "then":
                futures.append(choose(futures).then(callback))
            case "done":
                choose(futures).add_done_callback(callback)
            case "collect":
                futures.append(torch.futures.collect_all(futures[-2:]).then(callback))
    futures[0].then(lambda _: None).wait()
    torch.futures.wait_all(futures)
    for future, value in sums:
        check(future, value)


def twice(state, bucket):
    def again(future):
        dawdle()
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0] / SIZE**2

    dawdle()
    return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(again)


def power_sgd(state, bucket):
    dawdle()
    return powerSGD_hook.powerSGD_hook(state, bucket)


def one_bucket_at_a_time(hook):
    def waiting(state, bucket):
        (future := hook(state, bucket)).wait()
        return future

    return waiting


def gradients(hook):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(5)))
    model = DistributedDataParallel(layers, bucket_cap_mb=0.004)
    model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), hook)
    torch.manual_seed(RANK)
    for _ in range(15):
        model.zero_grad()
        model(torch.randn(4, 32)).square().sum().backward()
        yield copy.deepcopy([each.grad for each in model.parameters()])


def nothing_waits():
    """The others make their calls only once rank 0 has made all of its own."""
    if RANK:
        dist.recv(torch.zeros(1), 0)
    first = total(1).then(lambda _: total(2).wait())
    last = total(3)
    for other in range(1, SIZE if RANK == 0 else 0):
        dist.send(torch.zeros(1), other)
    check(first, 2)
    check(last, 3)


def errors_pass_along():
    wrong = dist.all_reduce(torch.ones(1 + RANK), async_op=True).get_future()
    derived, later = wrong.then(lambda done: done.value()), total(1)
    held = dist.all_reduce(torch.ones(1 + RANK), async_op=True)
    for failing in (lambda: torch.futures.wait_all([derived]), held.wait):
        with pytest.raises(RuntimeError, match="MismatchError"):
            failing()
    check(later, 1)


def waiting_for_a_later_call_times_out():
    brief = dist.new_group()
    start, later = torch.futures.Future(), torch.futures.Future()
    (ours := dist.barrier(brief, async_op=True).get_future()).wait()
    brief.set_timeout(datetime.timedelta(seconds=0.2))
    stuck = torch.futures.collect_all([ours, start]).then(lambda _: later.wait().wait())
    later.set_result(total(1, brief))
    start.set_result(None)
    with pytest.raises(RuntimeError, match="callback held up later calls for 0.2 s"):
        stuck.wait()
    check(total(1), 1)


def a_forked_child_is_refused_and_not_held_back():
    start = torch.futures.Future()
    held = torch.futures.collect_all([total(1), start]).then(lambda _: 0)
    if not (child := os.fork()):
        try:
            dist.barrier()
        except dist.DistBackendError as error:
            os._exit("forked child" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    start.set_result(None)
    held.wait()


for seed in range(40):
    random_program(seed)
for hook in (twice, power_sgd):
    expected = [*gradients(one_bucket_at_a_time(hook))]
    torch.testing.assert_close([*gradients(hook)], expected, rtol=0, atol=0)
nothing_waits()
errors_pass_along()
waiting_for_a_later_call_times_out()
a_forked_child_is_refused_and_not_held_back()
# A call that was held back and fails unread is reported like any other.
for wrong in (torch.ones(1 + RANK), torch.ones(1 + RANK).to_sparse()):
    unread = dist.new_group()
    total(1).then(lambda _: 0)
    dist.all_reduce(wrong, group=unread, async_op=True)
    with pytest.raises(dist.DistBackendError, match="nobody read its future"):
        dist.destroy_process_group(unread)
total(1).then(lambda _: check(total(2), 2) or print("every sum is right"))
