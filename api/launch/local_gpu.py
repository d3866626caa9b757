"""Gives a rank its GPU, by the LOCAL_RANK that its launcher has set.

Narrowing CUDA_VISIBLE_DEVICES instead would break programs that choose GPU `LOCAL_RANK` themselves.
"""

from ringleader.cluster.config.environment import number, variable
from ringleader.core import cuda


def choose() -> None:
    """Make this rank's GPU the thread's current one. Ranks that outnumber the GPUs share them.

    Choosing starts a CUDA context, which takes time and GPU memory. So it is not done for a program
    that has not imported CuPy, nor for GPU 0, which is current anyway.
    """
    if not cuda.is_in_use() or not variable("LOCAL_RANK") or cuda.count() < 2:
        return
    cupy, gpu = cuda.cupy(), number("LOCAL_RANK") % cuda.count()
    # A thread that has a context has chosen a device, or has used one, through some library.
    if gpu and not cupy.cuda.driver.ctxGetCurrent():
        cupy.cuda.Device(gpu).use()
