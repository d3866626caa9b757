import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp


@pytest.fixture
def count(ctx):
    return rl.Variable(0, device="/task:1")


@pytest.fixture
def graph(count):
    @rl.function
    def f(x, y):
        count.assign_add(1)
        return xp.linalg.qr(x @ x).R + y

    return f.trace(xp.eye(2, device="/task:0"), xp.ones(2))


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_feeds_fetches_and_targets(graph, count, engine):
    session, x = rl.Session(graph, engine=engine), [[2, 0], [0, 3]]
    assert session.run({"a": "matmul"}, {"x": x})["a"].numpy().tolist() == [[4, 0], [0, 9]]
    assert float(session.run("output", {"linalg.qr:1": np.ones((2, 2)), "y": [1, 2]})[0, 1]) == 3
    assert int(count) == 0
    assert session.run(targets=["variable.assign_add"]) is None and int(count) == 1
    (result,), seconds = session.run(feeds={"x": x, "y": xp.zeros(2)}, timings=True)
    assert abs(result.numpy()).tolist() == [[4, 0], [0, 9]] and int(count) == 2
    assert seconds.keys() <= {node.name for node in graph}
    assert min(seconds[name] for name in ("matmul", "linalg.qr", "variable.assign_add")) > 0


def test_a_saved_graph_runs_on_other_devices(graph, tmp_path):
    graph.save(tmp_path / "f.graph")
    with rl.Context():
        loaded, own = rl.Graph.load(tmp_path / "f.graph"), rl.Variable(5)
        with pytest.raises(ValueError, match="no device"):
            rl.Session(loaded)
        session = rl.Session(loaded, device="CPU:0")
        (result,) = session.run(feeds={"x": np.eye(2), "y": [1, 1], "variable": own})
        assert abs(result - 1).numpy().tolist() == [[1, 0], [0, 1]] and int(own) == 6


def test_mistakes_name_the_node(graph):
    session = rl.Session(graph)
    for call, words in [
        (lambda: session.run("matmull"), "did you mean 'matmul'"),
        (lambda: session.run("linalg.qr:2"), "no output 2"),
        (lambda: session.run("output", {"x": np.eye(2)}), "needs y"),
        (lambda: session.run("matmul", {"x": np.eye(3)}), r"x must be fed float64\[2, 2\]"),
        (
            lambda: session.run(targets="variable.assign_add", feeds={"variable": 1}),
            "a variable on",
        ),
        (lambda: rl.Session(graph, engine="fast"), "tuned, reference"),
    ]:
        with pytest.raises(rl.errors.RingleaderError, match=words):
            call()
