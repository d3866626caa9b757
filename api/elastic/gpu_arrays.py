"""The CuPy arrays of a state: private copies of them, and their places on this rank."""

from typing import Any

from ringleader.core import cuda
from ringleader.elastic import transfer
from ringleader.elastic.trainer import rebuilt


def copied(state: Any) -> Any:
    """Return a state with new CuPy arrays, which are complete, so that any thread may read them."""
    gpus = set()

    def copy(array: Any) -> Any:
        if not cuda.is_cupy(array):
            return array
        gpus.add(array.device.id)
        with cuda.device(array.device.id):
            return array.copy()

    result = rebuilt(state, copy)
    for gpu in gpus:
        with cuda.device(gpu):
            cuda.cupy().cuda.get_current_stream().synchronize()
    return result


def places(state: Any) -> dict[str, int]:
    """Return the GPU of each of a state's CuPy arrays, by its name."""
    leaves = transfer.leaves(state)
    return {name: gpu for name, leaf in leaves.items() if (gpu := cuda.gpu_of(leaf)) is not None}


def placed(state: Any, gpus: dict[str, int]) -> Any:
    """Return a state with each array that `gpus` names on its GPU."""
    leaves = transfer.leaves(state)
    moved = {id(leaves[name]): cuda.move(leaves[name], gpus[name]) for name in leaves.keys() & gpus}
    return rebuilt(state, lambda array: moved.get(id(array), array))
