"""What an array's strides say about writing to it."""

from ringleader.core.cuda import GpuArray


def repeats_elements(array: GpuArray) -> bool:
    """Whether a NumPy or CuPy array has elements at one address, as a broadcast does."""
    if 0 not in array.strides or not array.size:
        return False
    return any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True))
