import collections
import concurrent.futures
import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import DataLossError, FailedPreconditionError, NotFoundError
from ringleader.storage.checkpoints import manifest, parts
from ringleader.storage.filesystems import local
from tests.harness.arrays import assert_same, random_array
from tests.harness.dtypes import DTYPES
from tests.harness.kills import kill_during_saves

VERSION_1 = Path(__file__).parents[3] / "storage/checkpoints/version_1"
VERSION_2 = VERSION_1.with_name("version_2")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with rl.LocalCluster(3, data_root=tmp_path_factory.getbasetemp()) as shared:
        yield shared


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_every_kind_of_value_comes_back(tmp_path):
    checkpoint = rl.Checkpoint(tmp_path / "new")
    with pytest.raises(NotFoundError, match="no checkpoint"):
        checkpoint.restore()
    values = {dtype.name: random_array(0, (3, 2), dtype).T for dtype in DTYPES}
    values |= {"__metadata__": np.array(["é", "b"]), "../\n": np.zeros((0, 2)), "": np.array(1.5)}
    checkpoint.save(9, {})
    checkpoint.save(10, values | {"rate": 0.5, "v": rl.Variable([1, 2]).assign_add(1)})
    step, restored = checkpoint.restore()
    assert (step, checkpoint.steps(), checkpoint.restore(9)) == (10, [9, 10], (9, {}))
    assert restored.pop("rate") == 0.5 and restored.pop("v").tolist() == [2, 3]
    assert list(restored) == list(values)
    for name, array in values.items():
        assert_same(restored[name], array)
    with pytest.raises(NotFoundError, match="no step 3, only 9, 10"):
        checkpoint.restore(3)


def test_workers_write_their_own_and_any_number_restore(ctx, tmp_path):
    whole, checkpoint = np.arange(3_000_001.0).reshape(-1, 1), rl.Checkpoint(tmp_path)
    shards = [
        xp.asarray(x, device=t) for x, t in zip(np.array_split(whole, 3), ctx.tasks, strict=True)
    ]
    checkpoint.save(1, {"rows": shards, "step": 7, "own": rl.Variable(shards[1][:1])})
    written = [safetensors.numpy.load_file(path) for path in sorted(tmp_path.rglob("part-*"))]
    assert [sorted(part) for part in written] == [
        ["rows:0"],
        ["own", "rows:1"],
        ["rows:2"],
    ]
    assert_same(checkpoint.restore()[1]["rows"], whole)
    for index, task in enumerate(ctx.tasks[:2]):
        with ctx.device(task) as device:
            restored = checkpoint.restore(names=["rows", "step"], shard=(index, 2))[1]
        assert restored["rows"].device == device and restored["step"] == 7
        assert_same(restored["rows"].numpy(), np.array_split(whole, 2)[index])
    with rl.ParallelDevice(ctx.tasks[:2]) as parallel:
        copies = rl.Variable(checkpoint.restore(names="own")[1]["own"])
    assert [float(copy) for copy in parallel.unpack(copies)] == [1_000_001] * 2
    with pytest.raises(ValueError, match="parallel.unpack"):
        checkpoint.save(2, {"copies": copies})


def test_a_workers_failure_commits_nothing(ctx, tmp_path):
    checkpoint = rl.Checkpoint(tmp_path, keep=1)
    checkpoint.save(1, {"x": 1})
    before, fine = files(tmp_path), xp.ones(9, device="/task:0")
    with pytest.raises(ValueError, match="Singular"):
        checkpoint.save(2, {"fine": fine, "bad": xp.linalg.inv(xp.zeros((1, 1), device="/task:1"))})
    assert files(tmp_path) == before


def test_any_damage_is_named_and_never_read(tmp_path):
    checkpoint = rl.Checkpoint(tmp_path)
    checkpoint.save(1, {"x": np.arange(3), "y": np.float32(2)})
    for path in files(tmp_path):
        good = path.read_bytes()
        flips = (good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :] for i in range(len(good)))
        for damaged in [b"", good[:-1], good + b"!", *flips]:
            path.write_bytes(damaged)
            with pytest.raises(DataLossError, match=path.name):
                checkpoint.restore()
        path.write_bytes(good)
    next(tmp_path.rglob("part-*")).unlink()
    with pytest.raises(DataLossError, match="part-0.safetensors.* is missing"):
        checkpoint.restore()


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "VERSION", 4)
        columns = rl.ShardedDevice(["/job:localhost"]).reshard(np.eye(2), 1)
        rl.Checkpoint(tmp_path).save(1, {"x": columns})
    with pytest.raises(RuntimeError, match="format version 4, and this release reads up to 3"):
        rl.Checkpoint(tmp_path).restore()


def test_version_1_opens():
    step, values = rl.Checkpoint(VERSION_1).restore()
    expected = {"rows": [[0, 1], [2, 3], [4, 5]], "half": [1.5], "z": 2j, "names": ["é", "ab"]}
    assert (step, {name: x.tolist() for name, x in values.items()}) == (7, expected)
    assert values["half"].dtype == xp.bfloat16


def test_version_2_opens():
    checkpoint = rl.Checkpoint(VERSION_2)
    assert checkpoint.steps() == [7, 8]
    values = checkpoint.restore(7)[1]
    assert_same(values.pop("layers")[0]["w"], np.arange(6, dtype="f4").reshape(3, 2))
    assert repr(values) == repr(
        {
            "json": [None, True, 1, 0.5, "é"],
            (1, "key"): (2**80, -np.inf, 2j, b"\0", np.float16(1.5)),
            "ordered": collections.OrderedDict(a=collections.Counter([3])),
            "point": collections.namedtuple("Point", "x y")(1, 2),
        }
    )
    assert [checkpoint.restore(rank=r)[1]["own"].tolist() for r in (0, 1)] == [[0], [0, 1]]


def test_both_versions_share_a_folder(tmp_path):
    checkpoint = rl.Checkpoint(shutil.copytree(VERSION_1, tmp_path / "run"), keep=2)
    checkpoint.save(8, {"x": [1]})
    assert checkpoint.restore(7, names="z") == (7, {"z": 2j})
    checkpoint.rewind(7)
    assert checkpoint.restore(shard=(1, 3))[1]["rows"].tolist() == [[2, 3]]
    checkpoint.save(7, {"x": 2})
    assert checkpoint.restore() == (7, {"x": 2})
    assert sorted(path.name for path in tmp_path.glob("run/step-*")) == [
        "step-0000000007.1",
        "step-0000000008",
    ]


def test_only_a_top_level_list_with_a_tensor_on_each_device_is_shards(ctx, tmp_path):
    a, b, c = (xp.ones((2, 3), device=ctx.tasks[i]) for i in (0, 1, 1))
    lists = {"same": [b, c], "local": [xp.ones((2, 3))], "mixed": [a, np.ones((2, 3))]}
    checkpoint = rl.Checkpoint(tmp_path)
    checkpoint.save(1, {"two": [a, b], "one": [a], "tuple": (a, b), "in": {"x": [a, b]}} | lists)
    values = checkpoint.restore()[1]
    assert (values["two"].shape, values["one"].shape) == ((4, 3), (2, 3))
    assert [len(values[name]) for name in lists] == [2, 1, 2]
    assert {type(values[name]) for name in lists} == {list} == {type(values["in"]["x"])}
    with ctx.device(ctx.tasks[2]) as device:
        pair = checkpoint.restore(names="tuple", shard=(0, 2))[1]["tuple"]
    assert type(pair) is tuple and [(t.device, t.shape) for t in pair] == [(device, (1, 3))] * 2
    with pytest.raises(ValueError, match="do not fit together.*put them in a tuple"):
        checkpoint.save(2, {"x": [a, b.T]})


def test_a_run_goes_back_only_by_rewinding(tmp_path):
    checkpoint = rl.Checkpoint(tmp_path, keep=3)
    for step in (800, 900, 1000):
        checkpoint.save(step, {"run": "first"})
    before = files(tmp_path)
    with pytest.raises(FailedPreconditionError, match=r"later step 1000.*checkpoint.rewind\(step"):
        checkpoint.save(810, {})
    rl.Checkpoint(tmp_path).rewind(800)
    assert checkpoint.restore() == (800, {"run": "first"}) and set(before) < set(files(tmp_path))
    with pytest.raises(NotFoundError, match="no step 900, only 800"):
        checkpoint.restore(900)
    for step in (810, 820, 830, 840, 900):
        checkpoint.save(step, {"run": "second"})
    assert checkpoint.steps() == [830, 840, 900] and checkpoint.restore()[1] == {"run": "second"}
    checkpoint.rewind(-1)
    assert checkpoint.steps() == []
    checkpoint.save(0, {})
    assert checkpoint.steps() == [0]
    for marker in tmp_path.glob("rewind-*"):
        marker.unlink()
    assert checkpoint.restore() == (1000, {"run": "first"})


def test_a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "unmounted").symlink_to(tmp_path / "nowhere")
    for name in ("file", "unmounted", "unmounted/run"):
        checkpoint = rl.Checkpoint(tmp_path / name)
        for call in (checkpoint.steps, checkpoint.restore):
            with pytest.raises(FailedPreconditionError, match="cannot list"):
                call()


def test_keep_spares_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    checkpoint, kept = rl.Checkpoint(tmp_path, keep=2), []
    for step in (1, 2, 3, 3, 4):
        checkpoint.save(step, {"n": np.array(len(kept))})
        kept.append(checkpoint.steps())
    assert kept == [[1], [1, 2], [2, 3], [2, 3], [3, 4]]
    assert checkpoint.restore(3)[1]["n"] == 3 and len(files(tmp_path)) == 5
    assert sorted(os.listdir(tmp_path)) == ["notes.txt", "step-0000000003", "step-0000000004"]


@pytest.mark.parametrize("step", [1, 2])
def test_a_disk_that_fills_at_any_point_loses_nothing(tmp_path, monkeypatch, step):
    for allowed in itertools.count():
        checkpoint = rl.Checkpoint(tmp_path / str(allowed), keep=1)
        checkpoint.save(1, {"x": 1})
        calls, fsync = itertools.count(), os.fsync

        def filling(descriptor, calls=calls, allowed=allowed, fsync=fsync):
            if next(calls) >= allowed:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(local.os, "fsync", filling)
            try:
                checkpoint.save(step, {"x": np.array(2)})
                break
            except rl.errors.ResourceExhaustedError as error:
                assert "No space left" in str(error)
        assert checkpoint.restore() in [(1, {"x": 1}), (step, {"x": 2})]
    assert allowed > 4 and checkpoint.restore() == (step, {"x": 2})


def test_writers_of_one_step_and_a_reader_race(tmp_path):
    checkpoint = rl.Checkpoint(tmp_path, keep=1)
    checkpoint.save(0, {"a": 0, "b": 0})

    def race(number):
        for step in range(20):
            try:
                checkpoint.save(step, {"a": np.array(number), "b": -number})
            except FailedPreconditionError:
                assert checkpoint.steps()[-1] > step
            values = checkpoint.restore()[1]
            assert values["a"] == -values["b"]

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        list(threads.map(race, range(3)))
    assert checkpoint.steps()[-1] == 19


def test_a_reader_follows_a_writer_that_removes_its_step(tmp_path, monkeypatch):
    checkpoint, read = rl.Checkpoint(tmp_path, keep=1), parts.read
    checkpoint.save(1, {"x": np.array(1)})

    def overtaken(*arguments):
        monkeypatch.setattr(parts, "read", read)
        checkpoint.save(2, {"x": 2})
        return read(*arguments)

    monkeypatch.setattr(parts, "read", overtaken)
    assert checkpoint.restore() == (2, {"x": 2})


def test_kills_during_saves_lose_no_committed_step(tmp_path):
    assert kill_during_saves(tmp_path, kills=3) == 0


def test_a_listing_that_a_writer_spoils_is_not_taken_for_an_empty_folder(tmp_path, monkeypatch):
    rl.Checkpoint(tmp_path).save(1, {})
    find, spoiled = local.LocalBackend.find, [{}]
    monkeypatch.setattr(
        local.LocalBackend, "find", lambda *a: spoiled.pop() if spoiled else find(*a)
    )
    assert rl.Checkpoint(tmp_path).restore() == (1, {})


def test_a_folder_that_a_worker_does_not_share_is_an_error():
    with rl.LocalCluster(1, data_root="memory://") as cluster, rl.connect(cluster):
        checkpoint = rl.Checkpoint("memory://unshared", keep=1)
        checkpoint.save(100, {})
        with pytest.raises(RuntimeError, match="must share the folder"):
            checkpoint.save(105, {"x": xp.ones(1, device="/task:0")})
