import collections
from types import SimpleNamespace

import numpy as np
import pytest

import ringleader as rl
from ringleader.errors import InvalidArgumentError

ORDER = [0, 8, 4, 2, 3, 7, 6, 1, 9, 5]


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(
    ("length", "size"), [(1, 1), (2, 5), (10, 3), (64, 64), (1000, 7), (150_001, 30_000)]
)
def test_an_epoch_holds_every_index_once(length, size, shuffle):
    batches = rl.Batches(length, size, shuffle=shuffle)
    assert batches.per_epoch == -(-length // size)
    for first in (0, 5 * batches.per_epoch):
        epoch = [batches.batch(first + number) for number in range(batches.per_epoch)]
        assert all(len(batch) == size for batch in epoch[:-1])
        order = np.concatenate(epoch)
        assert np.array_equal(np.sort(order) if shuffle else order, np.arange(length))


@pytest.mark.parametrize("size", [1, 3, 4, 9])
def test_the_shares_are_the_batch_on_any_number_of_ranks(size):
    batches = rl.Batches(20, 7, seed=3)
    for number in range(4):
        shares = [batches.share(number, SimpleNamespace(rank=r, size=size)) for r in range(size)]
        expected = np.array_split(batches.batch(number), size)
        assert [share.tolist() for share in shares] == [share.tolist() for share in expected]
        assert {share.dtype for share in shares} == {np.dtype(np.int64)}


def test_the_order_depends_only_on_the_length_the_seed_and_the_epoch():
    # A job may resume under a later release, so this order must never change.
    assert rl.Batches(10, 10, seed=1).batch(0).tolist() == ORDER
    assert rl.Batches(10, 4, seed=1).batch(1).tolist() == ORDER[4:8]
    orders = {tuple(rl.Batches(50, 50, seed=s).batch(n)) for s in (-1, 0, 2**70) for n in range(3)}
    assert len(orders) == 9


def test_every_index_is_as_likely_at_every_place():
    batches = rl.Batches(5, 5)
    counts = collections.Counter(pair for n in range(1000) for pair in enumerate(batches.batch(n)))
    assert len(counts) == 25 and 150 < min(counts.values()) <= max(counts.values()) < 250


def test_a_batch_is_the_callers_own_and_a_huge_data_set_takes_no_memory():
    batches = rl.Batches(10**15, 8)
    first = batches.batch(10**14)
    kept, first[:] = first.copy(), 0
    assert np.array_equal(batches.batch(10**14), kept) and kept.max() > 10**13


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rl.Batches(0, 1), "length must be from 1"),
        (lambda: rl.Batches(5, 0), "batch_size must be 1 or more"),
        (lambda: rl.Batches(5, 2.5), "batch_size must be an integer"),
        (lambda: rl.Batches(5, 1, seed=None), "seed must be an integer"),
        (lambda: rl.Batches(5, 1).batch(-1), "number must be 0 or more"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call()
