"""Watches a function run, and notes what each of its frames may read as that frame starts.

Python reports calls but not reads. So `bytecode` lists the paths that a frame's code may read,
`frames` follows them from its variables, and `reads` keeps a snapshot of each lookup for `checks`.
In doubt more is noted, which costs at worst another trace. The hook is a profile function, since
debuggers and coverage tools need the trace function.
"""

from __future__ import annotations

import collections
import contextlib
import cProfile
import importlib.util
import os
import random
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from types import CodeType, FrameType
from typing import Any

from ringleader.client.functions.guards import bytecode, origins
from ringleader.client.functions.guards.frames import FrameReader
from ringleader.client.functions.guards.origins import Origin
from ringleader.client.functions.guards.paths import ITEMS, Path
from ringleader.client.functions.guards.reads import Reads
from ringleader.client.functions.guards.stores import Stores

_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
_MUTABLE = (list, dict, set, collections.deque)
_READERS = {"get", "items", "keys", "values"}
# What these give depends on the world, where no guard can look.
_UNREPEATABLE = {
    *(getattr(time, name + unit) for name in _CLOCKS for unit in ("", "_ns")),
    *(time.gmtime, time.localtime, time.strftime),
    *(datetime.now, datetime.utcnow, datetime.today, date.today, os.urandom),
    *(input, open, os.listdir, os.open, os.read, os.scandir, os.stat),
}


class Watcher:
    """What one run of a function has read. Its `roots` are the function and its arguments."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.reads = Reads()
        self._roots = roots
        # Of the code that ran, the program's own.
        self.programs: set[CodeType] = set()
        # If set, why the run cannot stand for another.
        self.unrepeatable = ""
        self._stores = Stores(self.reads)
        self._imports: set[str] = set()
        self._silenced_by: FrameType | None = None
        self._has_started = False

    @staticmethod
    def current() -> Watcher | None:
        """Return the one that watches this thread."""
        watcher = getattr(sys.getprofile(), "__self__", None)
        return watcher if isinstance(watcher, Watcher) else None

    def run(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function and watch it."""

        def watched() -> Any:
            result = f(*args, **kwargs)
            # Python sends no events at a debugger's prompt, or once a profiler has started.
            if Watcher.current() is not self or not self._has_started:
                self.unrepeatable = "a debugger or a profiler hid what it read"
            return result

        torch_state = _torch_state()
        self._attempt(self.reads.escape, self._roots)
        try:
            result = call_with_profile(self._on_event, watched)
        finally:
            self._stores.fallbacks.clear()
        self._attempt(self._note_imports, ())
        if torch_state not in (None, _torch_state()):
            self.unrepeatable = "it draws from torch's random number generator"
        return result

    def _attempt(self, note: Callable[..., None], *arguments: Any) -> None:
        """An object may refuse to be looked at, which must not fail the function."""
        try:
            if not self.unrepeatable:
                note(*arguments)
        except Exception as error:
            self.unrepeatable = f"looking at what it reads raised {error!r}"

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._silenced_by is not None:
            if frame is self._silenced_by and (event == "return" or argument is print):
                self._silenced_by = None
        elif event == "call" or event == "c_call":
            self._has_started = True
            origin = origins.of(frame.f_globals.get("__name__"))
            if origin is Origin.RINGLEADER:
                return
            # A closure there is a decorator's, such as `deprecated`'s, and calls the program.
            is_silent = origin is Origin.SILENT and not frame.f_code.co_freevars
            if is_silent or frame.f_code.co_name == "__del__" or _is_our_use_of_cupy(frame):
                self._silenced_by = frame
                if frame.f_code is importlib.import_module.__code__:
                    given = frame.f_locals
                    self._attempt(self._note_imports, [given["name"]], given["package"])
            elif origin is Origin.PROGRAM or _is_called_by_program(frame):
                if event == "call":
                    self._attempt(self._on_call, frame, origin)
                else:
                    self._attempt(self._on_builtin, frame, origin, argument)

    def _on_call(self, frame: FrameType, origin: Origin) -> None:
        code = frame.f_code
        scan = bytecode.scan(code)
        self.reads.ran.setdefault(code, set())
        if origin is Origin.PROGRAM:
            self.programs.add(code)
        self._stores.note(scan.stored)
        if code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            self.unrepeatable = "it seeds a random number generator from the system"
        if code is os.getenv.__code__:
            origin = Origin.PROGRAM  # The global that it reads is the program's concern.
        if scan.imports and origin is Origin.PROGRAM:
            self._note_imports(scan.imports, frame.f_globals.get("__package__"))
        FrameReader(self._stores, frame, origin).note(scan.entries)

    def _on_builtin(self, frame: FrameType, origin: Origin, builtin: Any) -> None:
        if builtin is print:
            self._silenced_by = frame
        elif builtin is getattr or builtin is hasattr:
            name = bytecode.scan(frame.f_code).computed.get(frame.f_lasti, "*")
            if isinstance(name, Path):
                found = FrameReader(self._stores, frame, origin, is_starting=False).follow(name)
                name = found if isinstance(found, str) else "*"
            if name:
                self.reads.read_everywhere(name, "optional")
        elif builtin is setattr or builtin is delattr:
            self._stores.note([*self._stores.fallbacks])
        elif builtin is locals:
            FrameReader(self._stores, frame, origin, is_starting=False).expose()
        elif builtin in _UNREPEATABLE:
            self.unrepeatable = f"it calls {builtin.__qualname__}"
        elif isinstance(builtin.__self__, _MUTABLE) and builtin.__name__ not in _READERS:
            self._stores.note([ITEMS])

    def _note_imports(self, names: Iterable[str], package: str | None = None) -> None:
        """A module that is not there yet is noted at the end."""
        for name in names:
            with contextlib.suppress(ImportError):
                self._imports.add(importlib.util.resolve_name(name, package))
        for name in self._imports:
            for module in map(sys.modules.get, (name, name.partition(".")[0])):
                if module is not None:
                    self.reads.namespaces[id(module)] = module
                    self.reads.escape(module)


def _is_our_use_of_cupy(frame: FrameType) -> bool:
    """CuPy's caches and streams change as we copy an array, and are not the program's state."""
    if str(frame.f_globals.get("__name__")).partition(".")[0] != "cupy" or not frame.f_back:
        return False
    return origins.of(frame.f_back.f_globals.get("__name__")) is Origin.RINGLEADER


def _is_called_by_program(frame: FrameType) -> bool:
    caller = frame.f_back
    while caller and (origin := origins.of(caller.f_globals.get("__name__"))) is Origin.STANDARD:
        caller = caller.f_back
    return caller is not None and origin is Origin.PROGRAM


def _torch_state() -> bytes | None:
    """Unlike NumPy's and Python's, torch's generator is not behind the functions that use it."""
    get = getattr(sys.modules.get("torch"), "get_rng_state", None)
    return get().numpy().tobytes() if get else None


def call_with_profile(function: Any, f: Callable[[], Any]) -> Any:
    """Call `f` under another profile function. The present one sees no frame start or end."""
    before: Any = sys.getprofile()
    sys.setprofile(function)
    try:
        return f()
    finally:
        if isinstance(before, cProfile.Profile):
            before.enable()  # Python 3.11 gives the profiler, and not its function.
        else:
            sys.setprofile(before if callable(before) else None)
