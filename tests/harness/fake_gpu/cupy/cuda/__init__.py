from cupy.cuda import cublas, driver, memory, runtime
from cupy.cuda.memory import PinnedMemory, PinnedMemoryPointer, alloc_pinned_memory
from cupy.cuda.runtime import Device
from cupy.cuda.stream import Event, ExternalStream, Stream, get_current_stream

__all__ = [
    "Device",
    "Event",
    "ExternalStream",
    "PinnedMemory",
    "PinnedMemoryPointer",
    "Stream",
    "alloc_pinned_memory",
    "cublas",
    "driver",
    "get_current_stream",
    "memory",
    "runtime",
]
