"""The cache of FFT plans that each thread has. A plan holds a work area on the GPU."""

import threading
import types

from cupy.cuda.memory import Memory


class _PlanCache(threading.local):
    def __init__(self):
        self._work_areas = {}

    def plan_for(self, x):
        if (key := (x.device.id, x.dtype, x.shape)) not in self._work_areas:
            self._work_areas[key] = Memory(x.nbytes)

    def get_curr_memsize(self):
        return sum(area.size for area in self._work_areas.values())

    def clear(self):
        self._work_areas.clear()


plans = _PlanCache()
config = types.SimpleNamespace(get_plan_cache=lambda: plans)
