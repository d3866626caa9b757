"""Importing this registers the "ringleader" backend of `torch.distributed`."""

try:
    import torch.distributed as _dist
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError("ringleader.torch needs PyTorch: pip install torch") from _error

from ringleader.torch._backend import create as _create
from ringleader.torch._default_group import init, regroup
from ringleader.torch._elastic import run_elastic
from ringleader.torch._process_group import DEVICES as _DEVICES

__all__ = ["init", "regroup", "run_elastic"]

_dist.Backend.register_backend("ringleader", _create, extended_api=True, devices=_DEVICES)
