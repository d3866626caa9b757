"""What the launcher's tests share: a prelude for ranks, and launchers to run them."""

import contextlib
import textwrap

from tests.harness.processes import RINGLEADER, cli, python, run_of_ports, started
from tests.harness.waiting import PATIENCE

PRELUDE = """
import os, signal, sys, ringleader as rl
task, life = int(os.environ.get("RANK", -1)), int(os.environ["RINGLEADER_RESTART_COUNT"])

def outlast_a_loss(world):
    try:
        while True:
            world.barrier()
    except rl.errors.PeerLostError:
        return world.regroup()

def grow(world, size):
    while world.size < size:
        if world.should_regroup():
            world = world.regroup()
    return world
"""


def command(flags, source):
    return ["run", *flags.split(), *python(PRELUDE + textwrap.dedent(source))]


def run(flags, source, **variables):
    result = cli(*command(flags, source), **variables)
    return result.returncode, sorted(result.stdout.splitlines()), result.stderr


def launcher(flags, source, **variables):
    return started([*RINGLEADER, *command(flags, source)], **variables)


@contextlib.contextmanager
def launchers(count, flags, source, **variables):
    """One for each host, all on loopback, with one rank each."""
    with run_of_ports(2) as port, contextlib.ExitStack() as running:
        hosts = ",".join(f"127.0.0.{1 + index}:{port}" for index in range(count))
        each = (f"-n 1 {flags} --hosts {hosts} --host-index {index}" for index in range(count))
        yield [running.enter_context(launcher(own, source, **variables)) for own in each]


def outcome(process):
    out, errors = process.communicate(timeout=PATIENCE)
    return process.returncode, sorted(out.splitlines()), errors


def await_news(process, text):
    assert any(text in line for line in process.stderr)
