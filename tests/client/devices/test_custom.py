import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp

NAME = "/job:localhost/replica:0/task:0/device:MINE:0"


def test_the_logging_device_sees_every_op_and_no_copy(ctx):
    device = rl.LoggingDevice("/task:1")
    x = xp.asarray([1.0, 2.0]).to_device(device)
    assert not device.log and x.device == device.name
    with device:
        v = rl.Variable(x).assign(111)
    with rl.GradientTape() as tape:
        y = v * x + xp.ones(2, device="/task:0")
    assert [line.split("(")[0] for line in device.log] == [
        *("variable", "variable.assign", "variable.read", "multiply", "add")
    ]
    assert device.unwrap(y)[0].device == ctx.devices[2] and y.numpy().tolist() == [112, 223]
    assert tape.gradient(y, v).numpy().tolist() == [1, 2]
    device.log.clear()
    with ctx.device("/task:0"):
        assert (y + 1).device == ctx.devices[0] and not device.log
    assert ctx.all_reduce([y, xp.ones(2, device="/task:0")])[0].device == device.name


def test_two_custom_devices(ctx):
    first, second = rl.LoggingDevice("/task:0"), rl.LoggingDevice("/task:1")
    a, b = xp.ones(1, device=first.name), xp.ones(1, device=second)
    with ctx.device("/task:0"), pytest.raises(ValueError, match="two custom devices") as raised:
        a + b
    assert first.name in str(raised.value) and second.name in str(raised.value)
    assert float(a.to_device(second) + b) == 2


def test_names_are_whole_and_unique(ctx):
    device = rl.CustomDevice(name=NAME)
    with ctx.device("/device:MINE:0") as name, pytest.raises(NotImplementedError, match=NAME):
        assert name == device.name == NAME
        xp.ones(1)
    for taken in (NAME, ctx.devices[0]):
        with pytest.raises(rl.errors.AlreadyExistsError):
            rl.CustomDevice(name=taken)
    with pytest.raises(ValueError, match="full name"):
        rl.CustomDevice(name="/device:MINE:1")


class Halving(rl.CustomDevice):
    """Stores float32 tensors as float16."""

    def execute(self, op, inputs):
        wide = [self.copy_off(x, None) if x.device == self.name else x for x in inputs]
        return [self.copy_on(y) for y in op(*wide)]

    def copy_on(self, tensor):
        return self.wrap(xp.astype(tensor, xp.float16), dtype=tensor.dtype)

    def copy_off(self, tensor, device):
        return xp.astype(self.unwrap(tensor)[0], tensor.dtype, device=device)


def test_a_users_device():
    with Halving():
        third = xp.ones(2, dtype=xp.float32) / 3
    assert (third.dtype, third.shape) == (xp.float32, (2,))
    assert third.numpy().tolist() == [np.float16(1 / 3)] * 2
