"""Everything that users may rely on, as a snapshot and as the manual's reference page.

`make reference` writes both. A line of the snapshot may gain an optional argument, and must
otherwise never change or go: programs have been written against it.
"""

import dataclasses
import importlib
import inspect
from pathlib import Path

import click

import ringleader as rl
from ringleader.cli import _ringleader as command_line
from ringleader.client.devices.custom import OpCall
from ringleader.client.functions.function import Function
from ringleader.client.tensors.ndarray_methods import NdarrayMethods
from ringleader.collective.calls.mailbox import Status
from ringleader.core.graphs.nodes import AttributeInfo, Edge, Node
from ringleader.core.ops import Spec
from ringleader.runtime.memory import MemoryUsage

SNAPSHOT = Path(__file__).with_name("surface.txt")
REFERENCE = Path(__file__).parents[2] / "docs/reference.md"

# Users are handed these, and never make them.
HANDED_OUT = [Function, Status, MemoryUsage, OpCall, Node, Edge, Spec, AttributeInfo]
NOT_CONSTRUCTED = {rl.Group, rl.Tensor, *HANDED_OUT}
# Attributes that only an instance has.
INSTANCES = {
    rl.ServerDef: lambda: rl.ServerDef({"worker": ["127.0.0.1:0"]}),
    rl.LoggingDevice: lambda: rl.LoggingDevice("/job:localhost"),
}
NAMESPACES = ["array", "array.linalg", "array.fft", "array.random"]
PLUMBING = {
    *("__init__", "__new__", "__repr__", "__post_init__", "__getnewargs__"),
    *("__setattr__", "__delattr__", "__getstate__", "__setstate__", "__replace__", "__reduce__"),
}

INTRODUCTION = """# Reference

`rl` is `ringleader` and `xp` is `ringleader.array`. Times are seconds. What this page lists keeps
working in every later release, as do the [variables](clusters.md#settings) and the
[torch backend](pytorch.md) and its [elastic calls](elastic.md#pytorch).
Every other name is private. `make reference` writes the page from the
docstrings."""


def arguments(function, *, bound=False):
    """A signature without its annotations, which are no promise."""
    parameters = list(inspect.signature(function).parameters.values())[bound:]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def members(cls):
    """Yield each member that `cls` does not inherit from Python or from a public class."""
    fields = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    fields += vars(INSTANCES[cls]()) if cls in INSTANCES else []
    for name in [*fields, *getattr(cls, "_fields", ())]:
        if not name.startswith("_"):
            yield name, ""
    inherited = vars(NdarrayMethods) if cls is rl.Tensor else {}
    for name, member in (vars(cls) | inherited).items():
        if name in PLUMBING or (name.startswith("_") and not name.endswith("__")):
            continue
        if isinstance(member, property):
            yield name, member.__doc__
        elif isinstance(member, classmethod) and not name.startswith("_"):
            yield name + arguments(member.__func__, bound=True), member.__doc__
        elif inspect.isfunction(member):
            yield name + arguments(member, bound=True), member.__doc__


def definitions():
    """Yield each top-level name's heading, its call, its docstring and its members."""
    exported = [(f"rl.{name}", getattr(rl, name)) for name in sorted(rl.__all__, key=str.lower)]
    for name, thing in [*exported, *((cls.__name__, cls) for cls in HANDED_OUT)]:
        if not inspect.ismodule(thing):
            is_called = callable(thing) and thing not in NOT_CONSTRUCTED
            call = name + arguments(thing) if is_called else name
            yield (
                name,
                call,
                inspect.getdoc(thing),
                [*members(thing)] if inspect.isclass(thing) else [],
            )


def errors():
    for name in rl.errors.__all__:
        cls = getattr(rl.errors, name)
        built_in = [base.__name__ for base in cls.__mro__[:-3] if base.__module__ == "builtins"]
        yield name, cls.code.name, [cls.__bases__[0].__name__, *built_in], cls.__doc__


def namespace(name):
    module = importlib.import_module(f"ringleader.{name}")
    for key in module.__all__:
        thing = getattr(module, key)
        if not inspect.ismodule(thing):
            yield key + (arguments(thing) if inspect.isfunction(thing) else "")


def flag(parameter):
    words = ["/".join(parameter.opts)]
    if isinstance(parameter.type, click.Choice):
        words.append("|".join(parameter.type.choices))
    if default := default_of(parameter):
        words.append(f"default={default}")
    traits = {
        "required": parameter.required,
        "switch": getattr(parameter, "is_flag", False),
        "repeatable": parameter.multiple or parameter.nargs < 0,
    }
    return " ".join([*words, *(trait for trait, has in traits.items() if has)])


def is_operand(parameter):
    return isinstance(parameter, click.Argument)


def explained(option):
    value = option.metavar or "N"
    if isinstance(option.type, click.Choice):
        value = "|".join(option.type.choices)
    default = f" [default: {option.default}]" if default_of(option) else ""
    return (
        f"`{option.opts[0]}{f' {value}' * (not option.is_flag)}`",
        option.help + default + " Required." * option.required,
    )


def default_of(parameter):
    return parameter.default if isinstance(parameter.default, str | int | float) else None


def snapshot():
    lines = []
    for name, call, _, own in definitions():
        lines += [call, *sorted(f"{name}.{member}" for member, _ in own)]
    lines += [f"rl.errors.{name}({', '.join(bases)}) {code}" for name, code, bases, _ in errors()]
    lines += [f"rl.{name}.{entry}" for name in NAMESPACES for entry in namespace(name)]
    for name, command in sorted(command_line.commands.items()):
        lines += [f"ringleader {name} {flag(parameter)}" for parameter in command.params]
    return "\n".join(lines) + "\n"


def table(headings, rows):
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(
        f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *cells]
    )


def reference():
    parts = [INTRODUCTION, "## Commands"]
    for name, command in sorted(command_line.commands.items()):
        operands = [p.metavar or p.name.upper() for p in command.params if is_operand(p)]
        parts += [
            f"### {' '.join(['ringleader', name, *operands])}",
            inspect.cleandoc(command.help),
        ]
        options = [option for option in command.params if not is_operand(option)]
        parts.append(table(["option", "meaning"], map(explained, options)))
    parts.append("## Functions and classes")
    for name, call, docstring, own in definitions():
        if name == HANDED_OUT[0].__name__:
            parts.append("## What calls return")
        parts += [f"### {name}", *[f"`{call}`"] * (call != name), docstring]
        if fields := [f"`.{member}`" for member, meaning in own if meaning == ""]:
            parts.append(f"It has {', '.join(fields)}.")
        if rows := [(f"`.{m}`", meaning) for m, meaning in own if meaning and m[0] != "_"]:
            parts.append(table(["member", "meaning"], rows))
    rows = [
        (f"`{name}`", ", ".join(f"`{base}`" for base in bases), meaning)
        for name, _, bases, meaning in errors()
    ]
    parts += ["## Errors", "They are in `rl.errors`, and each has a gRPC status in `.code`."]
    parts[-1] += (
        "\nA traceback may show a private subclass, such as `InvalidTypeError`: catch its base."
    )
    parts += [table(["error", "is also", "meaning"], rows), "## Arrays"]
    parts.append("These have the signatures of the [array API standard](arrays.md), or NumPy's.")
    for name in NAMESPACES:
        title = name.replace("array", "xp")
        entries = [e if "random" in name else e.partition("(")[0] for e in namespace(name)]
        entries += ["bfloat16"] * (name == "array")
        parts += [f"### {title}", ", ".join(f"`{entry}`" for entry in entries)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    SNAPSHOT.write_text(snapshot())
    REFERENCE.write_text(reference())
