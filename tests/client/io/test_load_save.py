import json
import os

import numpy as np
import pytest
import safetensors.numpy
from numpy.lib import format as npy

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import DataLossError, NotFoundError, PermissionDeniedError
from ringleader.storage.arrays.formats import SAFETENSORS_CODES
from tests.harness.arrays import assert_same, random_array
from tests.harness.dtypes import DTYPES
from tests.harness.processes import cli, servers


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
def cluster(root):
    with rl.LocalCluster(1, data_root=root) as shared:
        yield shared


@pytest.fixture(params=["/job:worker", "/job:localhost"])
def device(ctx, request):
    with ctx.device(request.param) as name:
        yield name


@pytest.mark.slow
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_npy_layout_whole_and_in_shards(root, device, version):
    for shape in [(7,), (7, 3, 2), (5, 100), (300, 70), (2, 0)]:
        for dtype, order in [("<f4", "C"), (">c8", "F"), (">i2", "C"), ("<u8", "F"), (">U5", "F")]:
            array = np.arange(np.prod(shape)).reshape(shape).astype(dtype, order=order)
            with open(root / "x.npy", "wb") as file:
                npy.write_array(file, array, version)
            loaded = [rl.load(root / "x.npy", shard=shard) for shard in (None, (0, 3), (2, 3))]
            expected = [array, *np.array_split(array, 3)[::2]]
            for tensor, part in zip(loaded, expected, strict=True):
                assert (tensor.device, tensor.shape) == (device, part.shape)
                assert tensor.numpy().tolist() == part.tolist()


def test_what_is_saved_is_what_numpy_and_safetensors_read(root, device):
    arrays = {dtype.name: random_array(0, (3, 2), dtype) for dtype in DTYPES}
    for name, array in arrays.items():
        if name != "bfloat16":
            rl.save(root / "new" / "x.npy", xp.asarray(array).T)
            assert_same(np.load(root / "new" / "x.npy"), array.T)
    arrays = {name: array for name, array in arrays.items() if name in SAFETENSORS_CODES}
    rl.save(root / "ours.SafeTensors", arrays)
    theirs = safetensors.numpy.load_file(root / "ours.SafeTensors")
    safetensors.numpy.save_file(arrays, root / "theirs", metadata={"by": "them"})
    for name, array in arrays.items():
        assert_same(theirs[name], array)
        assert_same(rl.load(f"file://{root}/theirs", key=name, shard=(1, 2)).numpy(), array[2:])
    assert os.listdir(root / "new") == ["x.npy"]


def test_a_mapped_file_is_not_read_or_written(root, device):
    np.save(root / "map.npy", np.arange(6.0))
    mapped = rl.load(root / "map.npy", shard=(1, 2), mmap=True)
    assert rl.Variable(mapped).assign_add(1).numpy().tolist() == [4, 5, 6]
    with open(root / "map.npy", "r+b") as file:
        file.seek(-8, os.SEEK_END), file.write(bytes(8))
    assert mapped.numpy().tolist() == [3, 4, 0]


def header(entries):
    text = json.dumps(entries).encode()
    return len(text).to_bytes(8, "little") + text


def test_bad_files_raise_at_the_call_and_name_themselves(root, device):
    np.save(root / "pickle.npy", np.array([{}]))
    np.save(root / "good.npy", np.ones(9))
    good, entry = (root / "good.npy").read_bytes(), {"dtype": "U8", "data_offsets": [0, 2**40]}
    os.mkfifo(root / f"pipe{len(device)}")
    for name, data, kind, words in [
        ("absent", None, NotFoundError, "No such file"),
        (f"pipe{len(device)}", None, ValueError, "not a file"),
        ("pickle.npy", None, ValueError, "pickled"),
        ("text", b"1, 2, 3, 4, 5\n", ValueError, "neither"),
        *((f"cut{n}", good[:n], DataLossError, "cut short") for n in (0, 9, 60, 199)),
        ("shape", good.replace(b"(9,)", b"(9,]"), DataLossError, "damaged"),
        ("huge", header({"x": entry | {"shape": [2**40]}}), DataLossError, "cut short"),
        ("wrong", header({"x": entry | {"shape": [2]}}), DataLossError, "damaged"),
        ("long", b"\xff" * 8 + b"{}", DataLossError, "at most 100,000,000"),
        ("two", header({"a": 1, "b": 2}), ValueError, "key=, from 'a', 'b'"),
    ]:
        if data is not None:
            (root / name).write_bytes(data)
        with pytest.raises(kind, match=words) as raised:
            rl.load(root / name)
        assert name in str(raised.value)
    assert float(xp.sum(rl.load(root / "good.npy"))) == 9


def test_a_worker_stays_under_its_roots(ctx, root, tmp_path):
    np.save(tmp_path / "secret.npy", 1), np.save(root / "open.npy", 2)
    (root / "link").symlink_to(tmp_path), (root / "file.npy").symlink_to(tmp_path / "secret.npy")
    (root / "dangling.npy").symlink_to(tmp_path / "new.npy")
    outside = [tmp_path / "secret.npy", f"../{tmp_path.name}/secret.npy", "link/secret.npy"]
    (root / "loop").symlink_to("loop")
    outside += [
        "loop/../file.npy",
        "loop/../link/new.npy",
        "file.npy",
        "dangling.npy",
        f"{root}-twin/x.npy",
        f"memory://{root}/x.npy",
    ]
    with ctx.device("/job:worker"):
        assert int(rl.load("open.npy")) == int(rl.load(f"link/../{root.name}/open.npy")) == 2
        for url in outside:
            for use in (
                rl.load,
                lambda url: rl.save(url, 3),
                rl.function(lambda url: rl.save(url, 3)),
            ):
                with pytest.raises(PermissionDeniedError, match="outside this worker's data roots"):
                    use(url), ctx.wait()
    assert os.listdir(tmp_path) == ["secret.npy"] and np.load(tmp_path / "secret.npy") == 1


def test_a_worker_with_no_root_has_no_files(root):
    server = rl.Server(rl.ServerDef({"worker": ["127.0.0.1:0"]}))
    with (
        server,
        rl.connect(server.address),
        pytest.raises(PermissionDeniedError, match="--data-root"),
    ):
        rl.load(root / "x.npy", device="/job:worker")


def test_in_a_traced_function(root, device):
    rl.save(root / "count.npy", 1)
    step = rl.function(
        lambda: rl.save(root / "count.npy", n := rl.load(root / "count.npy") * 2) or n
    )
    assert [int(step()) for _ in range(3)] == [2, 4, 8]


def test_status_lists_the_filesystems(cluster, monkeypatch):
    monkeypatch.setenv("RINGLEADER_TOKEN", cluster.token)
    shown = cli("status", cluster.spec.address("/task:0")).stdout
    assert "Filesystems: file (built in)" in shown and "memory (fsspec 20" in shown


def test_a_save_does_not_overtake_a_load(ctx, root):
    np.save(root / "turns.npy", 0)
    with ctx.device("/job:worker"):
        xp.linalg.svd(xp.random.normal((400, 400)))
        before = rl.load(root / "turns.npy")
        rl.save(root / "turns.npy", 1)
        assert int(before) == 0
        both = rl.function(
            lambda: (
                rl.save(root / "turns.npy", 2),
                rl.load(root / "turns.npy", device="/job:localhost"),
            )
        )
        with pytest.raises(ValueError, match="cannot also use it"):
            both()


def test_local_paths_mean_what_they_do_to_other_programs(tmp_path):
    (tmp_path / "a b/deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "a b/deep")
    np.save(target := tmp_path / "a b/x.npy", 1), target.chmod(0o600)
    (tmp_path / "alias.npy").symlink_to(target)
    rl.save(tmp_path / "alias.npy", 2)
    assert int(rl.load(tmp_path / "link/../x.npy")) == int(rl.load(target.as_uri())) == 2
    assert target.stat().st_mode & 0o777 == 0o600
    with pytest.raises(ValueError, match="cannot have ,"):
        rl.LocalCluster(1, data_root=tmp_path / "a,b")


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_whole_and_in_shards(root, device, write):
    rows = np.arange(2100.0).reshape(300, 7)
    arrays = {"rows": rows, "a/é": np.asfortranarray(rows, ">i4"), "none": rows[:0]}
    arrays["wide"] = np.asfortranarray(rows.reshape(7, 300))
    write(root / "theirs.npz", **arrays)
    for key, array in arrays.items():
        for shard, part in [(None, array), ((1, 3), np.array_split(array, 3)[1])]:
            loaded = rl.load(root / "theirs.npz", key=key, shard=shard)
            assert (loaded.shape, loaded.numpy().tolist()) == (part.shape, part.tolist())
    with pytest.raises(ValueError, match="key=, from 'rows'"):
        rl.load(root / "theirs.npz")
    with pytest.raises(NotFoundError, match="no tensor 'row', only 'rows'"):
        rl.load(root / "theirs.npz", key="row")


def test_a_saved_npz_is_what_numpy_reads(root, device):
    arrays = {d.name: random_array(0, (3, 2), d) for d in DTYPES if d.name != "bfloat16"}
    rl.save(root / "ours.NPZ", arrays | {"file": xp.asarray(7)})
    with np.load(root / "ours.NPZ") as theirs:
        assert list(theirs) == [*arrays, "file"] and theirs["file"] == 7
        for name, array in arrays.items():
            assert_same(theirs[name], array)
    rl.save(root / "one.npz", xp.arange(3))
    with np.load(root / "one.npz") as theirs:
        assert theirs["arr_0"].tolist() == rl.load(root / "one.npz").numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_bad_npz_is_refused(root, write):
    write(root / "good.npz", np.random.default_rng(0).random(3000))
    good = (root / "good.npz").read_bytes()
    for data in (good[:9000] + bytes([good[9000] ^ 1]) + good[9001:], good[:9000], good[:4]):
        (root / "bad.npz").write_bytes(data)
        with pytest.raises(DataLossError, match="bad.npz"):
            rl.load(root / "bad.npz")
    write(root / "bad.npz", np.array([{}]))
    with pytest.raises(TypeError, match="pickled"):
        rl.load(root / "bad.npz")


def test_a_name_that_says_another_format_is_refused(root, device):
    for name in [
        "a.csv",
        "a.TXT",
        "a.pt",
        "a.npy.gz",
        "a.h5",
        "a.bin",
        "a.csv.1",
        "a.csv.",
        ".csv",
    ]:
        with pytest.raises(ValueError, match="is not a format that save writes"):
            rl.save(root / "formats" / name, 1)
    assert not (root / "formats").exists()
    for name in ["plain", "v1.x/plain", "rate-0.01", "a.NPY", "a.csv.npy", "a.npy.2"]:
        rl.save(root / name, 5)
        assert np.load(root / name) == 5


def test_a_queued_load_never_gives_a_later_files_values(root, gate, monkeypatch):
    monkeypatch.setenv("RINGLEADER_DATA_ROOT", str(root))
    np.save(root / "queued.npy", 1), np.save(root / "next.npy", 2)
    os.utime(root / "next.npy", (1, 1))
    with servers(1) as (spec, _), rl.connect(spec) as ctx:
        gate.block(ctx.tasks[0])
        loaded = rl.load("queued.npy", device=ctx.tasks[0])
        os.replace(root / "next.npy", root / "queued.npy")
        gate.open()
        with pytest.raises(rl.errors.AbortedError, match="changed since load was called"):
            int(loaded)
        with pytest.raises(rl.errors.AbortedError):
            ctx.wait()


def test_a_load_follows_a_traced_save(ctx, root):
    def step(x):
        rl.save(root / "traced.npy", x + 0 * xp.linalg.svdvals(xp.random.normal((200, 200)))[0])

    traced = rl.function(step)
    for value in (1.0, 2.0):
        with ctx.device("/job:worker"):
            traced(xp.asarray(value))
        assert float(rl.load(root / "traced.npy")) == value
