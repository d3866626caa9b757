"""Batches that our client would never send."""

import queue

import numpy as np
import pytest

from ringleader.core import encoding
from ringleader.errors import CancelledError, RingleaderError
from ringleader.proto.core_pb2 import Tensor
from ringleader.proto.worker_pb2 import Batch, Op
from ringleader.runtime.groups import ClientGroups
from ringleader.runtime.kernel_context import KernelContext
from ringleader.runtime.memory import Budget
from ringleader.runtime.op_runner import OpRunner
from ringleader.runtime.store import OUTPUT_BITS, TensorStore
from tests.harness.waiting import PATIENCE

ONE = encoding.encode_tensor(np.ones(1))


def op(number, generation, inputs=(0,), **fields):
    identity = {"name": "identity", "constants": [ONE], "devices": [0]}
    return Op(generation=generation, site="here:1", **identity | fields), [
        number,
        len(inputs),
        *inputs,
    ]


def run(*ops):
    """Return the store, and each failed op's error."""
    store, ended = TensorStore(1, Budget(1 << 30)), queue.SimpleQueue()
    context = KernelContext("/job:w", ClientGroups(None), None, None, None, store, None)
    runner = OpRunner(context, ended.put, "a client", [].append)
    program = [word for n, (_, words) in enumerate(ops, 1) for word in (n, *words)]
    runner.accept(Batch(ops=[message for message, _ in ops], program=program))
    for _ in ops:
        ended.get(timeout=PATIENCE)
    runner.stop(CancelledError())
    assert runner.join(PATIENCE)
    return store, dict(runner.failures)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"name": "matmull"}, "no op called 'matmull'; did you mean 'matmul'"),
        ({"inputs": [99]}, "no tensor with handle 99"),
        ({"constants": []}, "out of range"),
        ({"constants": [Tensor(dtype="object", shape=[1], data=bytes(8))]}, "not supported"),
        ({"attributes": {"out": encoding.encode_attribute(1)}}, "unexpected keyword"),
        ({"devices": [5]}, "no device CPU:5"),
        ({"name": "all_reduce"}, "missing"),
    ],
)
def test_a_malformed_op_fails_its_generation_and_the_next_one_runs(fields, reason):
    store, failures = run(op(1, 1, **fields), op(2, 1), op(3, 2))
    assert isinstance(failures[1], RingleaderError) and reason in str(failures[1])
    assert failures == {1: failures[1], 2: failures[1]}
    assert store.get(3 << OUTPUT_BITS) == 1


def test_an_independent_failure_drops_only_its_dependents():
    failing = op(1, 1, name="absent", independent=True)
    store, failures = run(failing, op(2, 1), op(3, 1, inputs=[1 << OUTPUT_BITS]))
    assert list(failures) == [1, 3]
    assert store.counter(0).usage == (8, 8, 1)
