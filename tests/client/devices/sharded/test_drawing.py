from xml.etree import ElementTree

import numpy as np

import ringleader.array as xp


def parsed(tensor):
    page = ElementTree.fromstring(f"<div>{tensor._repr_html_()}</div>")
    return page[0].text, [[cell.text for cell in row[:5]] for row in page[1][1:]]


def test_a_notebook_shows_each_shard(sharded):
    t = sharded.from_shards(np.split(np.ones((2, 100)), [0, 75], axis=1), axis=1)
    text, rows = parsed(t)
    assert text == repr(t) and [row[1] for row in rows] == sharded.components
    assert [row[2:] for row in rows] == [
        ["[:, 0:0]", "(2, 0)", "0"],
        ["[:, 0:75]", "(2, 75)", "1,200"],
        ["[:, 75:100]", "(2, 25)", "400"],
    ]
    assert "margin-left:75.0%;width:25.0%" in t._repr_html_()
    assert [row[2:] for row in parsed(t.sum())[1]] == [["all", "()", "8"]] * 3


def test_elements_are_escaped(sharded):
    assert "['<b>&']" in parsed(xp.asarray(["<b>&"], device=sharded))[0]


def test_any_other_tensor_is_left_to_repr():
    assert xp.ones(2)._repr_html_() is None
