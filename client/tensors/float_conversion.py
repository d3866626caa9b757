"""Tells NumPy's conversion of a tensor to a float from the program's own.

Both call `__float__` with the program's frame on top, so only the instruction that is running there
can show that it is `array[i] = t` or `math.exp(t)`, and not `float(t)` or `"%f" % t`.
"""

import collections
import dis
import functools
from types import CodeType, FrameType, ModuleType

_NUMERICAL = ("numpy", "scipy", "math", "cmath")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD")


def computes(frame: FrameType) -> bool:
    """Whether a frame is storing into an array, or calling a numerical function that is in C."""
    instruction, names = _running(frame.f_code, frame.f_lasti)
    if instruction in ("STORE_SUBSCR", "STORE_SLICE"):
        return True
    # A test such as `isnan` has no gradient to lose.
    if "CALL" not in instruction or not names or names[-1].startswith("is"):
        return False
    owner = collections.ChainMap(frame.f_locals, frame.f_globals).get(names[0])
    if isinstance(owner, ModuleType):
        return owner.__name__.partition(".")[0] in _NUMERICAL
    module = getattr(owner, "__module__", None) or type(owner).__module__
    return str(module).partition(".")[0] in _NUMERICAL


@functools.lru_cache(maxsize=256)
def _running(code: CodeType, offset: int) -> tuple[str, list[str]]:
    """Return an instruction's name, and the dotted name that its expression starts with."""
    *earlier, last = (each for each in dis.get_instructions(code) if each.offset <= offset)
    loads = (each for each in earlier if each.opname.startswith(_LOADS))
    names = [each.argval for each in loads if _start(each) == _start(last)]
    return last.opname, [name for name in names if isinstance(name, str)]


def _start(instruction: dis.Instruction) -> object:
    return (at := instruction.positions) and (at.lineno, at.col_offset)
