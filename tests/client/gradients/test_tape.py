import sys

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp

MIB = 1 << 20


def test_results_have_the_form_of_the_sources():
    x, unused, whole = xp.asarray([1.0, 2.0]), xp.ones(2), xp.asarray([1, 2])
    early = x * 5
    with rl.GradientTape() as tape:
        tape.watch([x, unused, whole])
        square = x * x
        y = square * whole + early
    found = tape.gradient([y, x], {"x": x, "rest": (square, unused, whole, early)})
    assert found["x"].numpy().tolist() == [3, 9]
    assert found["rest"][0].numpy().tolist() == [1, 2] and found["rest"][1:] == (None,) * 3
    with pytest.raises(RuntimeError, match="persistent=True"):
        tape.gradient(y, x)


def test_a_persistent_tape_and_output_gradients():
    v = rl.Variable(np.float32([1, 2]))
    with rl.GradientTape(persistent=True) as tape:
        y = xp.exp(v * np.float64(0)) + v**2
        v.assign([5, 5])
    for weights in ([1.0, 0.0], [0.0, 3.0]):
        gradient = tape.gradient(y, v, output_gradients=weights)
        assert gradient.dtype == xp.float32
        assert gradient.numpy().tolist() == [2 * weights[0], 4 * weights[1]]
    with pytest.raises(ValueError, match="does not fit"):
        tape.gradient(y, v, output_gradients=np.ones(3))


def test_nested_tapes_give_higher_orders():
    x = rl.Variable(2.0)
    with rl.GradientTape() as third:
        with rl.GradientTape() as second:
            with rl.GradientTape() as first:
                y = x**4
            y = first.gradient(y, x)
        y = second.gradient(y, x)
    assert float(third.gradient(y, x)) == 48


def test_the_backward_pass_runs_where_the_forward_pass_ran(cluster, caplog):
    with rl.connect(cluster, log_placement=True) as ctx:
        x = xp.ones(3, device="/task:0")
        with rl.GradientTape() as tape:
            tape.watch(x)
            with ctx.device("/task:1"):
                y = xp.sin(x)
            z = xp.log(y.to_device("/task:2"))
        with ctx.device("/job:localhost"), ctx.placement_policy("explicit"):
            gradient = tape.gradient(z, x)
        places = dict(message.split(",")[0].split(" on ") for message in caplog.messages)
        assert (places["divide"], places["cos"]) == (z.device, y.device)
        assert gradient.device == x.device and np.allclose(gradient.numpy(), 1 / np.tan(1))


def test_a_long_chain_needs_no_recursion():
    y = x = xp.asarray(1.0)
    with rl.GradientTape() as tape, rl.GradientTape() as unread:
        tape.watch(x), unread.watch(x)
        for _ in range(3 * sys.getrecursionlimit()):
            y = y * 1.0 + x
    assert float(tape.gradient(y, x)) == 3 * sys.getrecursionlimit() + 1


def test_memory_stays_bounded(ctx):
    with ctx.device("/task:0") as device:
        x = xp.ones(MIB // 8)
        with rl.GradientTape() as tape:
            tape.watch(x)
            total = sum(xp.sum(x * float(i)) for i in range(100))
            for _ in range(50):
                xp.exp(xp.exp(x))
        assert float(tape.gradient(total, x)[0]) == 4950
        ctx.wait()
        assert ctx.memory_usage(device).peak < 8 * MIB


def test_a_spent_tape_keeps_nothing():
    with rl.Context(mode="sync") as ctx:
        y = x = xp.ones(1000)
        with rl.GradientTape() as tape:
            tape.watch(x)
            for _ in range(5):
                y = xp.tanh(y)
        assert ctx.memory_usage(x.device).tensors == 6
        tape.gradient(y, x)
        assert ctx.memory_usage(x.device).tensors == 2


@rl.custom_gradient
def softplus(x):
    e = xp.exp(x)
    return xp.log(1 + e), lambda g: g * (1 - 1 / (1 + e))


def test_a_custom_gradient_replaces_the_usual_one():
    x = rl.Variable([1000.0, 0.0])
    with rl.GradientTape() as outer:
        with rl.GradientTape() as tape:
            y = softplus(x)
        gradient = tape.gradient(y, x)
    assert gradient.numpy().tolist() == [1, 0.5]
    assert float(outer.gradient(gradient, x)[1]) == 0.25


def test_a_custom_gradient_is_never_silently_incomplete():
    scale, x = rl.Variable(3.0), rl.Variable(2.0)
    scaled = rl.custom_gradient(lambda x: (x * scale, lambda g: g * 7))
    too_many = rl.custom_gradient(lambda x: (x, lambda g: (g, g)))
    with rl.GradientTape(persistent=True) as tape:
        y, z = scaled(x), too_many(x)
    assert float(tape.gradient(y, x)) == 7
    with pytest.raises(NotImplementedError, match="besides its positional arguments"):
        tape.gradient(y, scale)
    with pytest.raises(rl.errors.InternalError, match="1 inputs, but 2 gradients"):
        tape.gradient(z, x)


def test_borrowed_memory_counts_as_it_was_when_it_was_used():
    buffer, w = np.zeros(1), rl.Variable([1.0])
    shared, losses = xp.from_dlpack(buffer), []
    with rl.GradientTape() as tape:
        tape.watch(shared)
        for buffer[0] in (1, 2, 3):
            losses.append(w * shared)
    assert [float(g) for g in tape.gradient(losses, [w, shared])] == [6, 3]


def test_dicts_are_matched_by_key():
    @rl.custom_gradient
    def total(parts):
        return parts["w"] + parts["b"], lambda g: {"b": g * 100, "w": g * 2}

    w, b = rl.Variable(1.0), rl.Variable(1.0)
    with rl.GradientTape() as tape:
        y = {"a": total({"w": w, "b": b}), "z": w * 1000}
    found = tape.gradient(y, [w, b], output_gradients={"z": 0.0, "a": 1.0})
    assert [float(g) for g in found] == [2, 100]


def test_a_copy_that_goes_nowhere_is_still_a_copy(ctx):
    x = xp.ones((), device="/task:0")
    with rl.GradientTape() as tape:
        tape.watch(x)
        copies = [x.to_device(task) for task in ctx.tasks[:2]]
        y = copies[0] + 10 * copies[1]
    assert [float(g) for g in tape.gradient(y, [x, *copies])] == [11, 1, 10]


def test_an_op_with_several_outputs_is_forgotten_too():
    with rl.Context(mode="sync") as ctx, rl.GradientTape():
        w = rl.Variable(np.eye(2))
        for _ in range(5):
            xp.linalg.qr(w * 2)
        assert ctx.memory_usage(w.device).tensors == 1
