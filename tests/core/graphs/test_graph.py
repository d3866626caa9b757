from pathlib import Path

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.tensors.tensor import apply
from ringleader.core.graphs import messages
from ringleader.core.graphs.nodes import Edge
from ringleader.core.ops import OPS, Spec
from ringleader.runtime.ops import function_ops


def sample(x):
    doubled = rl.while_loop(lambda x: xp.sum(x) < 20, lambda x: x * 2, x)
    return xp.sum(doubled[doubled > 2], axis=(0,), keepdims=True) + xp.asarray([0.5])


@pytest.fixture
def graph():
    return rl.function(sample).trace(xp.ones(3))


def test_inspecting_printing_and_drawing(graph):
    node = graph["sum"]
    assert (node.op, node.inputs, node.attributes["keepdims"]) == ("sum", (Edge("getitem"),), True)
    assert node.attribute_info("axis") == ("int", True, 1) and node.site.startswith(__file__)
    assert graph["while"].attribute_info("graphs") == ("graph", True, 2)
    assert "  getitem: float64[?] = getitem(while, greater, key=('tensor',)) on /job:" in str(graph)
    assert "    graph body(input):" in str(graph)
    dot = graph.replace(name='a"b\\\n\x1b').to_dot()
    assert dot.startswith(r'digraph "a\"b\\\\n\\x1b" {') and dot.count("subgraph") == 2
    assert '[label="float64[?]"]' in dot


def test_saving_and_loading(graph, tmp_path):
    graph.save(path := tmp_path / "f")
    assert str(rl.Graph.load(path)) == str(graph) and list(tmp_path.iterdir()) == [path]
    good = path.read_bytes()
    for data, kind, words in [
        (b"", ValueError, "not a ringleader graph"),
        (good[:20], rl.errors.DataLossError, "damaged"),
        (good[:-1] + b"?", rl.errors.DataLossError, "damaged"),
        (good[:8] + b"\x02" + good[9:], RuntimeError, "version 2, and this release reads up to 1"),
    ]:
        path.write_bytes(data)
        with pytest.raises(kind, match=words):
            rl.Graph.load(path)
    with pytest.raises(LookupError, match="cannot write"):
        graph.save(tmp_path / "absent" / "f")


def test_version_1_opens_and_runs():
    session = rl.Session(rl.Graph.load(Path(__file__).with_name("version_1.graph")))
    assert session.run("output", {"x": [1, 2, 0]}).numpy().tolist() == [24.5]


def changed(graph, node, **changes):
    return graph.replace(nodes=[n.replace(**changes) if n.name == node else n for n in graph])


def nested(graph, depth):
    for _ in range(depth):
        graph = changed(graph, "while", attributes={"graphs": (graph,)})
    return graph


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda g: changed(g, "greater", inputs=(Edge("sum"),) * 2), "cycle"),
        (lambda g: changed(g, "greater", inputs=(Edge("x", 3),) * 2), "no output 'x:3'"),
        (lambda g: changed(g, "sum", name="x"), "another node has its name"),
        (lambda g: changed(g, "sum", attributes={"axis": "up", "keepdims": 0}), "node 'sum'"),
        (lambda g: changed(g, "sum", outputs=(Spec(np.dtype("i1"), (1,)),)), "where it says"),
        (lambda g: changed(g, "sum", op="copy"), "cannot be in a graph"),
        (lambda g: changed(g, "sum", op="variable.read", attributes={}), "is a variable"),
        (lambda g: changed(g, "while", attributes={}), "cannot have 0 graphs"),
        (lambda g: g.replace(inputs=()), "each input node once"),
        (
            lambda g: messages.encode(g).replace(b"\x12\x03sum", b"\x12\x03sun"),
            "no op called 'sun'",
        ),
        (lambda g: b"\xff" * 9, "damaged"),
        (lambda g: b"\x12\x00" * (messages.MAX_NODES + 1), "at most 1,000,000 nodes"),
        (lambda g: nested(g, 40), "nest at most 32"),
    ],
)
def test_a_worker_checks_a_graph_before_it_keeps_it(cluster, graph, damage, words, monkeypatch):
    monkeypatch.setattr(messages, "MAX_DEPTH", 99)
    data = damaged if isinstance(damaged := damage(graph), bytes) else messages.encode(damaged)
    with rl.connect(cluster, mode="sync"), pytest.raises(rl.errors.RingleaderError, match=words):
        apply(
            function_ops.register, np.frombuffer(data, np.uint8), engine="tuned", device="/task:0"
        )


def test_the_reference_engine_catches_a_wrong_rule(monkeypatch):
    monkeypatch.setitem(vars(OPS["exp"]), "kernel", np.atleast_2d)
    with pytest.raises(rl.errors.InternalError, match=r"exp on .*made \(float64\[1, 3\]\)"):
        rl.function(xp.exp, engine="reference")(xp.ones(3))
