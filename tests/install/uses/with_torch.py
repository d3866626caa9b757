"""torch.distributed takes ringleader as its backend."""

import torch

import ringleader.torch  # noqa: F401 (it registers the backend)

torch.distributed.init_process_group("ringleader")
torch.distributed.all_reduce(total := torch.ones(2))
assert total.tolist() == [1, 1]
torch.distributed.destroy_process_group()
