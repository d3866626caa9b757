"""Finds in a function's bytecode the paths that it may read, such as `self.config["rate"]`.

The scan follows the top of the stack through the few instructions that make paths and calls. At
any other, all that is on the stack counts as used. So an instruction that is new to it makes the
answer wider, and never narrower.
"""

import dataclasses
import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import TypeAlias

from ringleader.client.functions.guards.paths import ITEMS, UNKNOWN, Load, Path, Purpose, Test


@dataclasses.dataclass
class Block:
    """Instructions that run together. If `test` holds, the first successor is next."""

    loads: list[Load] = dataclasses.field(default_factory=list)
    successors: list[int] = dataclasses.field(default_factory=list)
    test: Test | None = None


@dataclasses.dataclass
class _Computed:
    """A value made of others. If it is a string, it matches the shell-style `pattern`."""

    operands: tuple[Path, ...] = ()
    pattern: str = "*"
    test: Test | None = None
    # Whether the operands are read only for the sake of this value.
    is_optional: bool = False


_Operand: TypeAlias = Path | _Computed
_IGNORED = {"EXTENDED_ARG", "KW_NAMES", "NOP", "PRECALL", "PUSH_NULL", "RESUME"}
_LOCAL_LOADS = {"LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_LOAD_FAST"}
_EXITS = {"RAISE_VARARGS", "RERAISE", "RETURN_CONST", "RETURN_VALUE"}
_GOTOS = {"JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT", "JUMP_FORWARD"}
# How many operands some common instructions take. Each leaves one.
_OPERANDS = {
    "BINARY_SLICE": 3,
    "CONVERT_VALUE": 1,
    "FORMAT_SIMPLE": 1,
    "FORMAT_WITH_SPEC": 2,
    "LIST_EXTEND": 2,
    "UNARY_NEGATIVE": 1,
}


class Scan:
    """What one code object may read and write."""

    def __init__(self, code: CodeType) -> None:
        self.blocks: dict[int, Block] = {}
        # A local variable's name, for each instruction that assigns it.
        self.assigned = [*_assigned(code)]
        # The attributes, globals and nonlocals that it assigns, and ITEMS if it assigns any.
        self.stored: set[str] = set()
        # The attributes that it can do without.
        self.optional = set(code.co_names if "AttributeError" in code.co_names else ())
        # For each `getattr` and `hasattr`, by offset: its name's path, or else a pattern.
        self.computed: dict[int, Path | str] = {}
        # The modules that it imports, with a leading dot for each level.
        self.imports: list[str] = []
        self._stack: list[_Operand] = []
        self._block = self.blocks[0] = Block()
        self._cells = {*code.co_cellvars, *code.co_freevars}
        self._aliases: dict[str, Path] = {}
        # An alias must be the variable's only value, and come before every load of it.
        count = code.co_argcount + code.co_kwonlyargcount
        self._not_aliases = {*code.co_varnames[:count], *code.co_cellvars}
        if "__class__" in code.co_freevars:
            self._note(Path("local", "__class__"))  # For `super()`.
        self._walk(code)
        # Nothing leads to the first block or to an exception's handler, so they may always run.
        led_to = {start for block in self.blocks.values() for start in block.successors}
        self.entries = {0, *self.blocks.keys() - led_to}

    def _walk(self, code: CodeType) -> None:
        has_ended, goes_on = False, True
        for instruction in dis.get_instructions(code):
            name, is_jump = instruction.opname, instruction.opcode in dis.hasjrel
            if has_ended or instruction.is_jump_target:
                self._flush()
                self._block.successors += [instruction.offset] * goes_on
                self._block = self.blocks.setdefault(instruction.offset, Block())
            if is_jump:
                self._jump(instruction)
            elif name not in _IGNORED:
                self._step(instruction)
            has_ended, goes_on = is_jump or name in _EXITS, name not in _EXITS | _GOTOS
        self._flush()

    def _jump(self, instruction: dis.Instruction) -> None:
        self._block.successors.append(instruction.argval)
        if not instruction.opname.startswith("POP_JUMP"):
            return
        condition, when = self._pop(), instruction.opname.partition("_IF_")[2]
        is_identity = when in ("NONE", "NOT_NONE") and isinstance(condition, Path)
        self._note(condition, "identified" if is_identity else "used")
        if isinstance(condition, Path):
            test = Test(condition, "is" if is_identity else "bool", Path("constant"))
        elif condition.test and when in ("TRUE", "FALSE"):
            test = condition.test
        else:
            return
        jumps_if_true = when in ("TRUE", "NONE")
        self._block.test = test if jumps_if_true else test._replace(expected=not test.expected)

    def _step(self, instruction: dis.Instruction) -> None:
        name, argument, stack = instruction.opname, instruction.argval, self._stack
        if name in _LOCAL_LOADS:
            # Python 3.13 loads a cell so, to make a function. That one's frame shows what it reads.
            cells = () if name == "LOAD_DEREF" else self._cells
            stack += (UNKNOWN if x in cells else self._local(x) for x in _names(instruction))
        elif name == "LOAD_GLOBAL":
            stack.append(Path("global", argument))
        elif name == "LOAD_CONST":
            stack.append(Path("constant", argument))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack.append(self._pop_path().then("attribute", argument))
        elif name == "BINARY_SUBSCR":
            stack.append(self._pop_item())
        elif name in ("CALL", "CALL_KW"):
            self._call(instruction)
        elif name == "COPY" and argument <= len(stack):
            stack.append(stack[-argument])
        elif name == "SWAP" and argument <= len(stack):
            stack[-1], stack[-argument] = stack[-argument], stack[-1]
        elif name == "TO_BOOL":
            pass  # A jump or a `not` follows, which asks the same.
        elif name == "POP_TOP":
            dropped = self._pop()
            if not (isinstance(dropped, _Computed) and dropped.is_optional):
                self._note(dropped)
        elif name.startswith("STORE_"):
            self._store(instruction)
        elif name in ("COMPARE_OP", "CONTAINS_OP", "IS_OP"):
            self._compare(instruction)
        elif name == "BINARY_OP":
            self._combine(2, is_joined=instruction.argrepr == "+")
        elif name in ("BUILD_LIST", "BUILD_SLICE", "BUILD_STRING", "BUILD_TUPLE"):
            self._combine(argument, is_joined=name == "BUILD_STRING")
        elif name in _OPERANDS:
            self._combine(_OPERANDS[name])
        elif name == "FORMAT_VALUE":
            self._combine(2 if argument[1] else 1)
        else:
            self._other(instruction)

    def _other(self, instruction: dis.Instruction) -> None:
        name = instruction.opname
        if name == "IMPORT_NAME":
            self._pop()  # The names, which IMPORT_FROM repeats.
            self.imports.append("." * (self._pop_path().name or 0) + instruction.argval)
        elif name.startswith("DELETE_"):
            self.stored.add(instruction.argval or ITEMS)
        elif name == "MATCH_CLASS":
            self._note(UNKNOWN.then("attribute", "*"))
        elif name.startswith("LOAD_") or name == "IMPORT_FROM":
            for each in _names(instruction):
                if instruction.opcode in dis.hasname:
                    self._note(UNKNOWN.then("attribute", each))
                    self._note(Path("global", each))
                if isinstance(each, str) and name != "LOAD_CLOSURE":
                    self._note(self._local(each))
        self._flush()

    def _local(self, name: str) -> Path:
        self._not_aliases.add(name)
        return self._aliases.get(name, Path("local", name))

    def _store(self, instruction: dis.Instruction) -> None:
        kind, name = instruction.opname, instruction.argval
        if kind.startswith("STORE_FAST"):
            names, stores = _names(instruction), kind.count("STORE")
            for each in names[:stores]:
                self._store_local(each)
            self._stack += map(self._local, names[stores:])
            return
        if kind == "STORE_ATTR":
            target = self._pop_path().then("attribute", name)
        elif kind == "STORE_SUBSCR":
            target, name = self._pop_item(), ITEMS
        elif kind in ("STORE_GLOBAL", "STORE_DEREF"):
            target = Path("global" if kind == "STORE_GLOBAL" else "local", name)
        else:
            self._flush()
            return
        self.stored.add(name)
        if target.lookups:
            self._note(target.owner, "identified")
        if kind == "STORE_SUBSCR":
            self._note(target.lookups[-1][1])
        value = self._pop()
        for path in _paths(value):
            if isinstance(value, _Computed) and path.without_get == target:
                self._note(target, "updated")
            else:
                self._note(path)

    def _store_local(self, name: str) -> None:
        value = self._pop()
        is_only = self.assigned.count(name) == 1 and name not in self._not_aliases
        if is_only and isinstance(value, Path) and value.is_fixed(self.assigned):
            self._aliases[name] = value
            self._note(value, "identified")
        else:
            self._note(value)

    def _call(self, instruction: dis.Instruction) -> None:
        if instruction.opname == "CALL_KW":
            self._pop()
        arguments, callee = self._pop_several(instruction.argval), self._pop_path()
        result = self._lookup(callee, arguments, instruction.offset)
        if result is None:
            self._note(callee)
            for each in arguments:
                self._note(each, "passed" if isinstance(each, Path) else "used", callee)
        self._stack.append(result or UNKNOWN)

    def _lookup(self, callee: Path, arguments: list[_Operand], offset: int) -> _Operand | None:
        """Return the result of a call that only looks something up."""
        builtin = callee.name if callee.root == "global" and not callee.lookups else None
        if builtin == "globals" and not arguments:
            return Path("global")
        if not arguments or not isinstance(first := arguments[0], Path):
            return None
        result: _Operand
        if builtin in ("getattr", "hasattr") and len(arguments) > 1:
            result = self._named(first, arguments[1], offset)
            if builtin == "hasattr":
                self._note(result, "identified")
                result = UNKNOWN
        elif builtin == "len":
            result = first.then("length")
        elif builtin == "vars":
            result = first.then("attribute", "__dict__")
        elif builtin == "next":
            result = _Computed((first,), is_optional=True)
        elif callee.lookups[-1:] == (("attribute", "get"),):
            result = callee.then("item", first)
        else:
            return None
        if builtin:
            self._note(callee, "used" if builtin in ("len", "next") else "identified")
        for other in arguments[1:]:
            self._note(other)
        return result

    def _named(self, owner: Path, name: _Operand, offset: int) -> Path:
        if isinstance(name, Path) and name.root == "constant" and not name.lookups:
            self.computed[offset] = ""
            self.optional.add(name.name)
            return owner.then("attribute", name.name)
        self.computed[offset] = name if isinstance(name, Path) else name.pattern
        self._note(owner)
        return UNKNOWN

    def _compare(self, instruction: dis.Instruction) -> None:
        right, left = self._pop_path(), self._pop_path()
        test = None
        if instruction.opname == "CONTAINS_OP":
            self._note(right.then("attribute", "__contains__").then("item", left), "identified")
        elif instruction.opname == "IS_OP":
            test = Test(left, "is", right, not instruction.argval)
            self._note(_Computed((left, right)), "identified")
        else:
            if instruction.argval in ("==", "!="):
                test = Test(left, "==", right, instruction.argval == "==")
            self._note(_Computed((left, right)), "compared")
        self._stack.append(_Computed(test=test))

    def _combine(self, count: int, is_joined: bool = False) -> None:
        operands = self._pop_several(count)
        paths = tuple(path for operand in operands for path in _paths(operand))
        self._stack.append(_Computed(paths, "".join(map(_pattern, operands)) if is_joined else "*"))

    def _pop(self) -> _Operand:
        return self._stack.pop() if self._stack else UNKNOWN

    def _pop_several(self, count: int) -> list[_Operand]:
        return [self._pop() for _ in range(count)][::-1]

    def _pop_path(self) -> Path:
        if isinstance(operand := self._pop(), Path):
            return operand
        self._note(operand)
        return UNKNOWN

    def _pop_item(self) -> Path:
        key = self._pop_path()
        return self._pop_path().then("item", key)

    def _note(
        self, operand: _Operand, purpose: Purpose = "used", callee: Path | None = None
    ) -> None:
        for path in _paths(operand):
            if path.lookups or path.root in ("local", "global"):
                self._block.loads.append(Load(path, purpose, callee))

    def _flush(self) -> None:
        while self._stack:
            self._note(self._stack.pop())


scan = functools.lru_cache(maxsize=4096)(Scan)


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and that of every function, class and comprehension in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _assigned(code: CodeType) -> Iterator[str]:
    for each in nested(code) if code.co_cellvars else [code]:
        for instruction in dis.get_instructions(each):
            if instruction.opname == "STORE_DEREF" and instruction.argval in code.co_cellvars:
                yield instruction.argval
            elif each is code and instruction.opname.startswith(("STORE_FAST", "STORE_NAME")):
                yield from _names(instruction)[: instruction.opname.count("STORE")]


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    """Python 3.13 joins two loads or stores of locals in one instruction."""
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _paths(operand: _Operand) -> tuple[Path, ...]:
    return (operand,) if isinstance(operand, Path) else operand.operands


def _pattern(operand: _Operand) -> str:
    if isinstance(operand, _Computed):
        return operand.pattern
    is_text = operand.root == "constant" and isinstance(operand.name, str) and not operand.lookups
    return operand.name if is_text else "*"
