"""`load` and `save` on a sharded device."""

import os

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import (
    InvalidArgumentError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnimplementedError,
)
from ringleader.storage.arrays import slabs
from tests.harness.sharding import assert_same, splits

DATA = np.arange(42.0).reshape(7, 2, 3)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
def cluster(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RINGLEADER_MEMORY_LIMIT", "16M")
        shared = rl.LocalCluster(3, data_root=root)
    with shared:
        yield shared


@pytest.fixture
def sharded(ctx):
    return rl.ShardedDevice(ctx.tasks)


@pytest.mark.parametrize(
    "array", [DATA, DATA[:2].astype(">i2", order="F"), DATA[:0], DATA[1, 1, 1]]
)
def test_each_worker_loads_its_rows(sharded, root, array):
    native = array.astype(array.dtype.newbyteorder("="))
    np.save(root / "x.npy", array)
    np.savez(root / "x.npz", a=array, b=0)
    np.savez_compressed(root / "small.npz", a=array)
    rl.save(root / "x.safetensors", {"a": array, "b": 0})
    for name, key in {"x.npy": None, "x.npz": "a", "small.npz": None, "x.safetensors": "a"}.items():
        assert_same(sharded, x := rl.load(name, key=key, device=sharded), native)
        if array.ndim:
            rows = [len(part) for part in np.array_split(array, 3)]
            assert [shard.shape[0] for shard in sharded.shards(x)] == rows
            part = rl.load(name, key=key, shard=(1, 2), device=sharded)
            assert_same(sharded, part, np.array_split(native, 2)[1])
    with sharded:
        assert_same(sharded, rl.load("x.safetensors", key="a", mmap=True), native)


@pytest.mark.slow
@pytest.mark.parametrize("writer", [None, "/job:localhost", "/task:2"])
def test_the_file_is_that_of_the_whole_array(ctx, sharded, root, monkeypatch, writer):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 100)

    def check(name, t, whole):
        rl.save(root / name, t, device=writer)
        rl.save(root / f"whole-{name}", whole)
        assert (root / name).read_bytes() == (root / f"whole-{name}").read_bytes()

    for x in splits(sharded, DATA):
        check("y.npy", x, DATA)
    pair = rl.ShardedDevice(ctx.tasks[:0:-1])
    several = {"a": pair.reshard(DATA.astype("i1"), 2), "b": x, "c": 1.5}
    several["d"] = xp.ones(0, device=pair)
    for name in ("y.npz", "y.safetensors"):
        check(name, several, {key: np.asarray(t) for key, t in several.items()})


def test_an_array_that_no_worker_admits(ctx, sharded, root, tmp_path, monkeypatch):
    expected = np.arange(2_400_000.0).reshape(2, -1)
    x = sharded.from_shards(np.array_split(expected, 3, 1), 1)
    rl.save(root / "wide.npy", x)
    monkeypatch.chdir(tmp_path)
    rl.save("mine.npy", x)
    assert np.array_equal(np.load(root / "wide.npy"), expected)
    assert np.array_equal(np.load("mine.npy"), expected)
    del x
    np.save(root / "tall.npy", expected.T)
    assert np.array_equal(rl.load("tall.npy", device=sharded).numpy(), expected.T)
    with pytest.raises(ResourceExhaustedError):
        rl.load("tall.npy", device=rl.ShardedDevice(ctx.tasks[:1])).numpy()
    ctx.executor.clear_error()


def test_a_failed_save_leaves_the_old_file_and_a_working_device(sharded, root, tmp_path):
    x = xp.asarray(DATA, device=sharded)
    rl.save(root / "kept" / "x.npy", x)
    with pytest.raises(PermissionDeniedError, match="data roots"):
        rl.save(tmp_path / "x.npy", x, device=sharded)
    with pytest.raises(TypeError, match="safetensors has no"):
        rl.save(root / "kept" / "x.safetensors", x * 1j)
    np.save(tmp_path / "outside.npy", DATA)
    with pytest.raises(PermissionDeniedError, match="data roots"):
        rl.load(tmp_path / "outside.npy", device=sharded)
    assert os.listdir(root / "kept") == ["x.npy"]
    rl.save(root / "kept" / "x.npy", x + xp.sum(x))
    assert np.array_equal(np.load(root / "kept" / "x.npy"), DATA + DATA.sum())


def test_in_a_traced_function(sharded, root):
    @rl.function
    def double():
        rl.save("out.npy", 2 * rl.load("in.npy", device=sharded), device=sharded)

    for array in (DATA, -DATA):
        rl.save("in.npy", array, device=sharded)
        double()
        assert_same(sharded, rl.load("out.npy", device=sharded), 2 * array)
    with pytest.raises(InvalidArgumentError, match="cannot also use it"):
        rl.function(lambda: [double(), rl.load("out.npy", device=sharded)])()


def test_a_traced_save_by_the_client_gathers_only_what_is_small(sharded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = xp.asarray(DATA, device=sharded)
    rl.function(lambda x: rl.save("some.npy", x[x > 9]))(x)
    assert np.array_equal(rl.load("some.npy").numpy(), DATA[DATA > 9])
    with pytest.raises(UnimplementedError, match="traced save"):
        rl.function(lambda: rl.save("big.npy", xp.ones(10**7, device=sharded)))()
