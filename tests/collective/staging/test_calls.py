"""Every call on CUDA arrays, against the same call on the CPU."""

import re

import numpy as np
import pytest

import ringleader as rl
from ringleader.collective.algorithms.choice import Topology
from ringleader.collective.staging import mirror
from ringleader.core import cuda, dtypes
from tests.harness.gpus import Foreign, need_two_gpus
from tests.harness.groups import TRANSPORTS, ranks_of

pytestmark = pytest.mark.gpu

SIZE = 3
# Rows of two float32s. The larger makes several chunks, the last of them short.
ROWS = [6, 60_003]


@pytest.fixture(scope="module", params=TRANSPORTS)
def ranks(request):
    with ranks_of(SIZE, request.param) as ranks:
        yield ranks


@pytest.fixture(scope="module", params=["shm", "python"])
def pair(request):
    with ranks_of(2, request.param) as ranks:
        yield ranks


def data(rank, shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(rank).uniform(0, 9, shape)).astype(dtype)


def bits(result):
    if isinstance(result, dict):
        return {key: bits(each) for key, each in result.items()}
    if isinstance(result, list):
        return [*map(bits, result)]
    host = cuda.to_host(result)
    return None if host is None else (host.dtype, host.shape, hash(host.tobytes()))


def ring(g, x, **options):
    return g.sendrecv(x, (g.rank + 1) % g.size, (g.rank - 1) % g.size, **options)


CALLS = {
    "all_reduce": lambda g, x, **o: g.all_reduce(x, "mean", **o),
    "reduce": lambda g, x, **o: g.reduce(x, root=1, **o),
    "reduce_scatter": lambda g, x, **o: g.reduce_scatter(x, **o),
    "scan": lambda g, x, **o: g.scan(x, **o),
    "exclusive_scan": lambda g, x, **o: g.scan(x, exclusive=True, **o),
    "broadcast": lambda g, x, **o: g.broadcast(x, 1, **o),
    "all_gather": lambda g, x, **o: g.all_gather(x, **o),
    "gather": lambda g, x, **o: g.gather(x, stack=True, **o),
    "scatter": lambda g, x, **o: g.scatter(x, 1, **o),
    "all_to_all": lambda g, x, **o: g.all_to_all(x, **o),
    "sendrecv": ring,
    "to_self": lambda g, x, **o: g.sendrecv(x, g.rank, g.rank, **o),
}


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(mirror, "CHUNK_BYTES", 128 << 10)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_cpus_bits(cupy, ranks, name, rows):
    def run(g):
        call, x = CALLS[name], data(g.rank, (rows, 2))
        expected = call(g, x)
        # The last rank stays on the CPU.
        put = np.array if g.rank == SIZE - 1 else cupy.asarray
        made = call(g, source := put(x), async_op=True).result()
        assert bits(made) == bits(expected)
        assert made is None or type(made) is type(source)

        # Ranks take turns to have `x` on one side and `out` on the other.
        out = None if expected is None else np.zeros_like(expected)
        if out is not None and g.rank:
            out = cupy.asarray(out)
        assert call(g, source, out=out) is out
        assert (bits(out), bits(source)) == (bits(expected), bits(x))

        in_place = expected is not None and expected.shape == x.shape
        result = call(g, source, out=source if in_place else None)
        assert bits(result) == bits(expected)

    ranks.results(run)


@pytest.mark.parametrize("name", ["bool", "int8", "uint64", "float16", "bfloat16", "complex128"])
def test_dtypes_and_shapes(cupy, pair, name):
    def run(g):
        for shape in [(), (0,), (3, 0), (5,), (70_000,)]:
            x, op = data(g.rank, shape, dtypes.named(name)), "or" if name == "bool" else "sum"
            assert bits(g.all_reduce(cupy.asarray(x), op)) == bits(g.all_reduce(x, op))
            assert bits(g.all_gather(Foreign(cupy.asarray(x)))) == bits(g.all_gather(x))
            assert bits(ring(g, cupy.asarray(x))) == bits(ring(g, x))

    pair.results(run)


@pytest.mark.parametrize("rows", ROWS)
def test_strided_arrays(cupy, pair, rows):
    def run(g):
        host = data(g.rank, (rows, 4))
        device = cupy.asarray(host)
        for x in (host, device):
            g.all_reduce(view := x[::-1, ::2], out=view)
            g.broadcast(x.T[:2], out=x.T[1:3])
            ring(g, x[1:], out=x[:-1])
        assert bits(device) == bits(host)

    pair.results(run)


def test_a_foreign_out_is_filled_and_returned_as_cupys(cupy, pair):
    def run(g):
        out = cupy.asarray(np.zeros(2))
        result = g.all_reduce([1.0, 2.0], out=Foreign(out))
        assert (result.data.ptr, out.tolist()) == (out.data.ptr, [2, 4])

    pair.results(run)


def test_a_dict_keeps_each_array_where_it_is(cupy, pair):
    def run(g):
        shapes = {"a": 3, "b": (), "cpu": 4, "large": 700_000, "medium": 100_000}
        x = {key: data(g.rank, shape) for key, shape in shapes.items()}
        mixed = {
            key: each.copy() if key == "cpu" else cupy.asarray(each) for key, each in x.items()
        }
        x["tied"], mixed["tied"] = x["large"], mixed["large"]
        expected = bits(g.all_reduce(x))
        made = g.all_reduce(mixed, async_op=True).result()
        assert bits(made) == expected
        assert [*map(type, made.values())] == [*map(type, mixed.values())]
        out = {key: cupy.asarray(each) for key, each in x.items()}
        assert g.all_reduce(x, out=out) is out
        assert g.all_reduce(mixed, out=mixed) is mixed
        assert bits(out) == bits(mixed) == expected

    pair.results(run)


@pytest.mark.parametrize("rows", ROWS)
def test_flat_lists(cupy, pair, rows):
    def results(g, put):
        shares = [put(data(2 * g.rank + r, (rows, 2))) for r in range(2)]
        gathered = [put(np.zeros(2 * rows, np.float32)), np.zeros((2, rows), np.float32)]
        return [
            g.reduce_scatter(iter(shares), flat=True),
            g.scatter(shares, out=put(np.zeros((2, rows), np.float32)), flat=True),
            g.all_gather(shares[0], out=gathered, flat=True),
            g.all_gather(shares[1], flat=True),
            g.all_to_all(shares, out=shares, flat=True),
        ]

    def run(g):
        on_gpu = results(g, cupy.asarray)
        assert bits(on_gpu) == bits(results(g, np.array))
        assert all(map(cuda.is_cupy, [*on_gpu[:2], on_gpu[2][0], on_gpu[3], *on_gpu[4]]))

    pair.results(run)


@pytest.mark.parametrize("length", [3, 400_000, 4_000_000])
def test_recv_into_leaves_the_rest_of_out(cupy, pair, length):
    x = data(0, length)

    def run(g):
        for step in (1, 2):
            if g.rank:
                g.send(cupy.asarray(x), 0, tag=step)
                continue
            expected = np.full(step * (length + 5), -1, np.float32)
            out = cupy.asarray(expected)
            assert g.recv_into(out[::step], rl.ANY, rl.ANY) == (1, step)
            expected[::step][:length] = x
            assert bits(out) == bits(expected)

    pair.results(run)


def test_a_flat_list_with_one_share_that_is_not_empty(cupy, pair):
    def run(g):
        shares = [data(g.rank, length) for length in (0, 200_000)]
        on_gpu = g.all_to_all([*map(cupy.asarray, shares)], flat=True)
        assert bits(on_gpu) == bits(g.all_to_all(shares, flat=True))

    pair.results(run)


def test_counts_may_be_on_the_gpu(cupy, pair):
    def run(g):
        x, counts = cupy.asarray(np.arange(3)), cupy.asarray(np.array([1, 2]))
        calls = g.all_to_all, g.reduce_scatter, g.scatter
        return [call(x, counts=counts).tolist() for call in calls]

    assert pair.results(run) == [[[0, 0], [0], [0]], [[1, 2, 1, 2], [2, 4], [1, 2]]]


def test_objects_and_nested_lists_come_to_the_host(cupy, pair):
    def run(g):
        x = cupy.asarray(np.arange(2) + g.rank)
        gathered = g.all_gather_object({"x": x})
        assert [(type(each["x"]), each["x"].tolist()) for each in gathered] == [
            (np.ndarray, [0, 1]),
            (np.ndarray, [1, 2]),
        ]
        assert g.all_reduce([x, Foreign(x)]).tolist() == [[1, 3], [1, 3]]
        assert g.scatter_object(cupy.asarray(np.arange(2))) == g.rank

    pair.results(run)


def test_a_dtype_that_cupy_lacks_comes_to_the_host(cupy, pair):
    def run(g):
        return g.broadcast(cupy.asarray(np.ones(1)) if g.rank else np.array(["text"]))

    assert [each.tolist() for each in pair.results(run)] == [["text"]] * 2


def test_results_are_on_their_inputs_gpu(cupy, pair):
    need_two_gpus()

    def run(g):
        first, second = (cuda.move(np.full(300_000, gpu + 1.0), gpu) for gpu in (0, 1))
        results = [*g.all_reduce({"a": first, "b": second}).values(), g.all_gather(second)]
        assert [*map(cuda.gpu_of, results)] == [0, 1, 1]
        g.all_reduce(first, out=second)
        assert [cuda.to_host(each)[-1] for each in (*results, second)] == [2, 4, 2, 2]
        assert cupy.cuda.runtime.getDevice() == 0

    pair.results(run)


def test_bad_arguments_get_the_cpus_errors_and_leave_out_alone(cupy, pair):
    def errors(g, put):
        out, found = put(np.full(300_000, 7.0)), []
        for call in [
            lambda: g.all_reduce(put(np.ones(300_000 + g.rank)), out=None if g.rank else out),
            lambda: g.all_reduce(put(np.ones(3 + g.rank))),
            lambda: g.all_gather(put(np.ones(200_000)), out=out),
            lambda: g.all_reduce(put(np.ones(300_000, np.float32)), out=out),
            lambda: g.all_reduce(out, "xor", out=out),
            lambda: g.all_reduce({"ab"[g.rank]: out}, out={"ab"[g.rank]: out}),
            lambda: g.reduce_scatter(put(np.ones(()))),
            lambda: ring(g, put(np.ones(5)), out=out),
        ]:
            with pytest.raises(rl.errors.InvalidArgumentError) as caught:
                call()
            found.append((caught.type, re.sub(r"call \d+", "", str(caught.value))))
        assert g.recv(1 - g.rank).tolist() == [1] * 5
        assert (cuda.to_host(out) == 7).all()
        return found

    on_gpu = pair.results(lambda g: errors(g, cupy.asarray))
    assert on_gpu == pair.results(lambda g: errors(g, np.array))


def test_an_out_whose_elements_share_memory_is_refused(cupy, pair):
    out = cupy.broadcast_to(cupy.asarray(np.ones(1)), (3,))
    for error in pair.errors(lambda g: g.all_reduce(np.ones(3), out=out)):
        assert "share memory" in str(error)


def test_an_algorithm_that_keeps_partial_sums_in_out(cupy):
    def run(g):
        x = data(g.rank, 2_500_000)
        device = cupy.asarray(x)
        assert bits(g.all_reduce(device, out=device)) == bits(g.all_reduce(x))

    with ranks_of(4, "tcp") as ranks:
        for group in ranks.groups:
            group._communicator.arrange(Topology(["a", "a", "b", "b"]))
        ranks.results(run)
