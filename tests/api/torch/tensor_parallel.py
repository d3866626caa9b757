"""Two ranks use the tensors of tensor parallelism, and then leave a mismatch unread."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import RowwiseParallel, parallelize_module

import ringleader.array as xp
import ringleader.torch  # noqa: F401

dist.init_process_group("ringleader")
torch.manual_seed(0)
torch.set_grad_enabled(False)
layer = torch.nn.Linear(4, 2)
expected = layer(torch.ones(1, 4)).numpy()
parallelize_module(layer, init_device_mesh("cpu", (2,)), RowwiseParallel())

np.testing.assert_allclose(xp.asarray(layer(torch.ones(1, 2))).numpy(), expected, rtol=1e-5)
dist.all_reduce(total := layer(torch.ones(1, 2)))
np.testing.assert_allclose(total.numpy(), 2 * expected, rtol=1e-5)
with pytest.raises(TypeError, match="full_tensor"):
    xp.asarray(layer.weight)
freed = torch.ones(8)[2:]
freed.untyped_storage().resize_(0)
with pytest.raises(dist.DistBackendError, match="no memory of its own"):
    dist.all_reduce(freed)
with pytest.raises(
    (AssertionError, NotImplementedError, RuntimeError)
):  # DTensor's own, as on Gloo.
    dist.all_reduce(layer.weight)
print("read rightly")

dist.all_reduce(torch.ones(1 + dist.get_rank()), async_op=True)
