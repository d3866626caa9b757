"""s3:// and gs://, through their real plugins."""

import itertools
import os

import fsspec
import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.storage.files import own_files
from ringleader.storage.plugins import folders
from ringleader.storage.urls import Url
from tests.harness.kills import kill_during_saves
from tests.storage import buckets

# The plugins leave their sessions open for the life of the process.
pytestmark = [pytest.mark.buckets, pytest.mark.filterwarnings("ignore")]
DATA = np.arange(1_500_000.0).reshape(-1, 10)


@pytest.fixture(scope="module", params=["s3", "gs"])
def store(request, tmp_path_factory):
    """The bucket's URL, its filesystem, and the proxy that everything goes through."""
    with (
        getattr(buckets, request.param)(tmp_path_factory.mktemp("b")) as (port, environment),
        buckets.Proxy(port).serving() as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        for name, value in environment(proxy.endpoint).items():
            patch.setenv(name, value)
        fsspec.config.set_conf_env(fsspec.config.conf)
        filesystem = fsspec.filesystem(request.param)
        filesystem.mkdir(buckets.BUCKET)
        yield f"{request.param}://{buckets.BUCKET}", filesystem, proxy
        own_files().cache.close()


@pytest.fixture(scope="module")
def cluster(store):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RINGLEADER_CACHE_TRUST", "1000")
        shared = rl.LocalCluster(2, data_root=f"{store[0]}/ours")
    with shared:
        yield shared


def test_a_sharded_array_goes_to_a_bucket_and_back(store, ctx):
    url, sharded = f"{store[0]}/ours/sharded", rl.ShardedDevice(ctx.tasks)
    x, checkpoint = sharded.reshard(DATA, 1), rl.Checkpoint(url)
    rl.save(f"{url}.npz", x)
    checkpoint.save(1, [x])
    with sharded:
        for found in (rl.load(f"{url}.npz"), *checkpoint.restore()[1]):
            assert found.device == sharded.name and np.array_equal(found.numpy(), DATA)


def test_workers_read_their_shards_once(store, ctx):
    url, _, proxy = store
    rl.save(f"{url}/ours/a [1].npy", DATA, device=ctx.tasks[0])
    for _ in range(2):
        proxy.requests.clear()
        for index, task in enumerate(ctx.tasks):
            shard = rl.load("a [1].npy", shard=(index, 2), device=task)
            assert np.array_equal(shard.numpy(), np.split(DATA, 2)[index])
    assert not proxy.requests
    rl.save(f"{url}/ours/a [1].npy", -DATA)
    assert np.array_equal(rl.load(f"{url}/ours/a [1].npy").numpy(), -DATA)
    assert np.array_equal(rl.load("a [1].npy", device=ctx.tasks[0]).numpy(), -DATA)
    with pytest.raises(rl.errors.NotFoundError, match="absent"):
        rl.load("absent.npy", device=ctx.tasks[0])
    with pytest.raises(rl.errors.PermissionDeniedError):
        rl.load(f"{url}/theirs.npy", device=ctx.tasks[0])


def test_an_object_that_somebody_else_replaces_is_seen_at_once(store):
    url, filesystem, _ = store
    for value in range(3):
        with filesystem.open(f"{url}/theirs.npz", "wb") as file:
            np.savez(file, value)
        assert int(rl.load(f"{url}/theirs.npz")) == value


def test_a_busy_server_and_a_cut_reply_are_retried(store, monkeypatch):
    url, _, proxy = store
    rl.save(f"{url}/x.safetensors", {"x": DATA})
    monkeypatch.setattr(
        proxy, "faults", itertools.chain(["busy", None, "cut"], itertools.repeat(None))
    )
    proxy.requests.clear()
    with rl.Context(mode="sync"):
        assert np.array_equal(rl.load(f"{url}/x.safetensors").numpy(), DATA)
    assert {fault for *_, fault in proxy.requests} == {"busy", "cut", None}


def test_an_upload_that_fails_leaves_the_old_object(store):
    url = f"{store[0]}/whole.npy"
    rl.save(url, 1)

    def interrupt(size):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        own_files().write(Url.parse(url), [bytes(20 << 20)], interrupt)
    assert int(rl.load(url)) == 1


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_neither_an_outage_nor_an_absence(store, monkeypatch, status):
    url, _, proxy = store
    monkeypatch.setattr(proxy, "refusal", status)
    for use in (rl.load, lambda url: rl.save(url, 1), lambda url: rl.Checkpoint(url).steps()):
        with pytest.raises(rl.errors.PermissionDeniedError):
            use(f"{url}/x")


def test_only_a_bucket_that_exists_can_have_no_checkpoint(store):
    assert rl.Checkpoint(f"{store[0]}/none").steps() == []
    # A program would take a NotFoundError to mean that it should start afresh.
    with pytest.raises(rl.errors.FailedPreconditionError, match="cannot list"):
        rl.Checkpoint(f"{store[0]}-misspelt/run").steps()
    assert folders.children(Url.parse(f"{store[0]}/none")) == {}
    with pytest.raises(FileNotFoundError):
        folders.children(Url.parse(f"{store[0]}-misspelt/run"))


def test_an_object_in_a_zonal_bucket_is_replaced_whole(store, monkeypatch):
    """The emulator has no such bucket, so this stands in for the stream that writes to one."""
    url, filesystem, _ = store
    if not url.startswith("gs:"):
        pytest.skip("only GCS has zonal buckets")
    from gcsfs.zonal_file import ZonalFile

    class Stream:
        _is_stream_open = True

        def __init__(self, path):
            self.path, self.data = path, b""

        async def append(self, data):
            self.data += bytes(data)
            await filesystem._pipe_file(self.path, self.data)

        async def close(self, **options):
            pass

        flush = simple_flush = finalize = close

    async def begin(file, bucket, key, *options):
        await (stream := Stream(f"{bucket}/{key}")).append(b"")
        return stream

    def interrupt(size):
        raise KeyboardInterrupt

    def open_zonal(self, path, mode, **options):
        return ZonalFile(self, path, mode, finalize_on_close=True)

    with monkeypatch.context() as patch:
        patch.setattr(ZonalFile, "_init_aaow", begin)
        patch.setattr(type(filesystem), "_open", open_zonal)
        for value in (1, 2):
            rl.save(f"{url}/zonal/x[1].npy", value)
        with pytest.raises(KeyboardInterrupt):
            own_files().write(Url.parse(f"{url}/zonal/x[1].npy"), [b"half"], interrupt)
    assert int(rl.load(f"{url}/zonal/x[1].npy")) == 2
    assert list(own_files().find(Url.parse(f"{url}/zonal"))) == ["x[1].npy"]


def test_checkpoints_among_more_files_than_a_listing_has_room_for(store, ctx):
    url, filesystem, _ = store
    filesystem.pipe(
        {f"{url}/ours/run/other/{number}": b"x" for number in range(1100)}, batch_size=4
    )
    checkpoint = rl.Checkpoint(f"{url}/ours/run", keep=2)
    halves = [
        xp.asarray(x, device=task) for x, task in zip(np.split(DATA, 2), ctx.tasks, strict=True)
    ]
    for step in (1, 2, 3):
        checkpoint.save(step, {"rows": halves, "step": step})
    assert checkpoint.steps() == [2, 3]
    # Each step has a manifest, which holds its number, and a part from each worker.
    assert len(own_files().find(Url.parse(f"{url}/ours/run"))) == 1100 + 2 * 3
    with ctx.device(ctx.tasks[1]):
        assert np.array_equal(checkpoint.restore()[1]["rows"].numpy(), DATA)
    part = filesystem.glob(f"{url}/ours/run/step-*3/*/part-1.safetensors")[0]
    filesystem.pipe_file(part, filesystem.cat_file(part)[:-1] + b"!")
    with pytest.raises(rl.errors.DataLossError, match="part-1.safetensors"):
        checkpoint.restore()


def test_kills_during_saves_lose_no_committed_step(store):
    assert kill_during_saves(f"{store[0]}/kills", kills=3) == 0
