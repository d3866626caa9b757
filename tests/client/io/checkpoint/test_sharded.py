import gc
import json
from pathlib import Path

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import DataLossError
from ringleader.storage.arrays import slabs
from tests.harness.sharding import assert_same, splits

VERSION_3 = Path(__file__).parents[3] / "storage/checkpoints/version_3"
DATA = np.arange(40.0).reshape(5, 4, 2)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with rl.LocalCluster(3, data_root=tmp_path_factory.getbasetemp()) as shared:
        yield shared


@pytest.fixture
def sharded(ctx):
    return rl.ShardedDevice(ctx.tasks)


def test_every_split_comes_back_on_any_device(ctx, sharded, tmp_path, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 24)
    arrays = [DATA, np.array([["a", "bc"]]), np.empty((0, 2)), np.float32(2)]
    pairs = [(x, array) for array in arrays for x in splits(sharded, array)]
    checkpoint = rl.Checkpoint(tmp_path)
    checkpoint.save(1, [x for x, _ in pairs])
    assert len([*tmp_path.rglob("part-*")]) == 3
    for shard in (None, (1, 2)):
        expected = [np.array_split(a, 2)[1] if shard and a.ndim else a for _, a in pairs]
        for found, wanted in zip(checkpoint.restore(shard=shard)[1], expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)
        for target in map(rl.ShardedDevice, (ctx.tasks[:2], [*ctx.tasks, "/job:localhost"])):
            with target:
                restored = checkpoint.restore(shard=shard)[1]
            for found, wanted in zip(restored, expected, strict=True):
                assert_same(target, found, wanted)
    with ctx.device(ctx.tasks[1]):
        assert np.array_equal(checkpoint.restore()[1][3].numpy(), DATA)


def test_variables_and_lists_of_one(ctx, sharded, tmp_path):
    v, checkpoint = rl.Variable(sharded.reshard(DATA, 1)), rl.Checkpoint(tmp_path)
    checkpoint.save(1, {"layers": [v.assign_add(1)], "mixed": [v, xp.asarray(DATA)]})
    with rl.ShardedDevice(ctx.tasks[1:]) as pair:
        values = checkpoint.restore()[1]
        fresh = rl.Variable(xp.zeros(DATA.shape)).assign(values["layers"][0])
    assert [shard.shape for shard in pair.shards(values["mixed"][0])] == [(5, 2, 2)] * 2
    assert_same(pair, fresh.value(), DATA + 1)


def test_version_3_is_written_only_when_it_is_needed(sharded, tmp_path):
    checkpoint = rl.Checkpoint(tmp_path, keep=1)
    for step, (axis, version) in enumerate([(None, 2), (0, 2), (1, 3)]):
        checkpoint.save(step, {"x": sharded.reshard(DATA, axis)})
        (manifest,) = tmp_path.rglob("manifest.json")
        assert json.loads(manifest.read_text())["version"] == version
    part = manifest.with_name("part-1.safetensors")
    part.write_bytes(part.read_bytes()[:-1] + b"\xff")
    with sharded, pytest.raises(DataLossError, match="part-1"):
        checkpoint.restore()


def test_version_3_opens():
    step, values = rl.Checkpoint(VERSION_3).restore()
    assert step == 7 and values["columns"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert values["rows"].tolist() == [0, 1, 2]


def test_what_was_restored_is_freed_without_the_garbage_collector(ctx, sharded, tmp_path):
    checkpoint = rl.Checkpoint(tmp_path)
    checkpoint.save(1, {"x": DATA})
    gc.disable()
    try:
        with sharded:
            assert checkpoint.restore()[1]["x"].sum().item() == DATA.sum()
        ctx.wait()
        assert [ctx.memory_usage(task).tensors for task in ctx.tasks] == [0, 0, 0]
    finally:
        gc.enable()
