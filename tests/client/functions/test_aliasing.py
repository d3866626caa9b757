import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp


def decrease(x):
    x -= 1


def test_a_write_to_an_argument_reaches_the_caller(home):
    traced = rl.function(decrease)
    t, array = xp.zeros((2, 2), device=home), np.zeros(2)
    v = rl.Variable(t)
    for x in (t, t, t[0], t.T[0], v, v[1], array, array[:1], np.float64(1)):
        traced(x)
    rl.function(lambda x: traced(x[1]))(t)
    assert t.numpy().tolist() == [[-4, -3], [-4, -3]]
    assert (v.numpy().tolist(), array.tolist()) == ([[-1, -1], [-2, -2]], [-2, -1])
    with pytest.raises(ValueError, match="read-only"):
        traced(xp.broadcast_to(t, (2, 2)))


def test_a_write_to_a_tensor_from_outside_reaches_it(home):
    total = xp.zeros(2, device=home)
    first = total[:1]

    @rl.function
    def add(x):
        total[0] += x
        return first * 2

    assert [float(add(xp.ones(()))[0]) for _ in range(3)] == [2, 4, 6]
    assert total.numpy().tolist() == [3, 0]


def test_a_trace_that_raises_leaves_tensors_as_they_were(home):
    t = xp.zeros(2, device=home)
    with pytest.raises(ZeroDivisionError):
        rl.function(lambda: decrease(t) or 1 / 0)()
    assert t.numpy().tolist() == [0, 0]


def test_arguments_that_share_elements_see_each_others_writes(home):
    t, array, v = xp.zeros(2, device=home), np.zeros(2), rl.Variable([0.0, 0.0], device=home)
    both = rl.function(lambda x, y: decrease(x) or y[0] * 1)
    assert [float(both(*pair)) for pair in [(t * 1, t), (t, t), (t[:1], t), (t, t[:1])]] == [
        *(0, -1, -2, -3)
    ]
    assert [float(both(*pair)) for pair in [(array, array[:1]), (v, v[:1]), (v[:1], v)]] == [
        *(-1, -1, -2)
    ]
    assert float(rl.function(lambda x: decrease(x) or t[0] * 1)(t)) == -4
    assert float(rl.function(lambda y: decrease(t) or y[0] * 1)(t)) == -5
    assert float(rl.function(lambda y: decrease(v) or y[0] * 1)(v[:1])) == -3


def test_so_do_arrays_and_dicts():
    array, state = np.zeros(1), {"n": xp.zeros(())}
    assert float(rl.function(lambda x: decrease(x) or array[0] * 1)(array)) == -1
    twice = rl.function(lambda x, y: decrease(x) or y[0] * 1)
    assert float(twice(xp.from_dlpack(array), xp.from_dlpack(array))) == -2
    assert float(rl.function(lambda a, b: a.update(n=a["n"] + 1) or b["n"])(state, state)) == 1
    assert float(rl.function(lambda a: a.update(n=a["n"] + 1) or state["n"])(state)) == 2


def test_each_call_returns_an_array_of_its_own():
    ones = rl.function(lambda: np.ones(1))
    ones()[0] = 5
    assert ones().tolist() == [1]


def test_items_of_arguments_are_set_as_untraced(home):
    @rl.function
    def step(state):
        state["w"] = state["w"] - 1
        state["layers"][0] -= 1
        state["layers"][1:] = [state["layers"][0][0], "done"]
        state.pop("scratch", None)

    layer = xp.zeros((1, 1), device=home)
    state = {"w": xp.zeros((), device=home), "layers": [layer], "scratch": 0}
    for _ in range(3):
        step(state)
    assert list(state) == ["w", "layers"] and float(state["w"]) == -3
    assert state["layers"][0] is layer and state["layers"][2] == "done"
    assert state["layers"][1].numpy().tolist() == [-3]


def test_views_from_outside_follow_their_bases(home):
    t, v = xp.zeros((2, 2), device=home), rl.Variable(np.zeros((2, 2)), device=home)
    rows = t[0], v[0]
    total = rl.function(lambda: xp.sum(rows[0]) + 10 * xp.sum(rows[1]))
    assert float(total()) == 0
    t += 1
    v += 1
    assert float(total()) == 22
    with rl.GradientTape() as tape:
        tape.watch(t)
        loss = total()
    assert [g.numpy()[:, 0].tolist() for g in tape.gradient(loss, [t, v])] == [[1, 0], [10, 0]]


def test_a_view_follows_a_variable_that_a_loop_writes(home):
    v = rl.Variable([0.0], device=home)

    @rl.function
    def f(n):
        with rl.GradientTape():
            row = v[:]
            before = row * 1
            rl.while_loop(lambda i: i < n, lambda i: (v.assign_add(row + 1), i + 1)[1], n * 0)
            return before, row * 1

    assert [float(y[0]) for y in f(xp.asarray(3, device=home))] == [0, 7]


def test_a_branch_cannot_write_a_tensor_from_outside_it(home):
    t = xp.zeros(2, device=home)
    with pytest.raises(RuntimeError, match=r"test_aliasing.py:\d+, a branch or a loop writes"):
        rl.cond(t[0] == 0, lambda: decrease(t), lambda: None)
    assert t.numpy().tolist() == [0, 0]
