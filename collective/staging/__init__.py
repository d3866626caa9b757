"""Takes CUDA arrays through pinned host memory, so that the engine only ever sees host arrays.

A call on a GPU therefore has the checks, the bits and the wire of one on the CPU.

1. While the arguments are checked, the call's `Stage` (`stage.py`) swaps each CUDA array for a
   *mirror* (`mirror.py`), in memory from `pinned.py`.
2. It queues the downloads on a stream of the call's own (`copy_stream.py`), behind the work on the
   caller's stream. The call joins its lane at once, and so keeps its place and has its deadline.
3. The lane polls the stage (`Staging` in `engine/plan.py`). It reads each *chunk* of a mirror once
   that has come, and reports what it writes, which the stage uploads while the rest is on the wire.
4. The request ends when the last upload has.

No thread waits for a stream, since inside CUDA neither a deadline nor an abort could reach it.
"""
