"""Elastic training beside torchft: recovery, a joiner's state, and what a healthy step costs."""

import argparse
import collections
import contextlib
import json
import os
import random
import secrets
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import tables
from benchmarks.elastic_ranks import ARRAY_BYTES
from benchmarks.launchers import ROOT
from ringleader.cluster.config.address import hold_port

RANKS, TRIALS, STATE_ARRAYS, DDP_STEPS = 4, 10, 16, 100
TORCHFT_BIN = ROOT / "build/torchft/bin"
# torchft listens on every interface and gives out the host's name, so it gets only a loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", 'ip link set lo up && hostname localhost && exec "$@"', "sh"]
VOTE, LAUNCHER, TORCHFT = "ours, by vote", "ours, --min-size", "torchft"
FOLLOWER, LEADER, JOIN = "a follower is killed", "the leader is killed", "a restarted rank joins"
Line = dict[str, Any]


def run(options: argparse.Namespace) -> None:
    """Print each table, and how the targets fared."""
    show_recovery(options.rounds)
    show_transfer(options.rounds)
    show_steps(options.rounds)


def show_recovery(rounds: int) -> None:
    """Print the time from each fault until every rank of the next group has taken a step."""
    times = {kind: recover(kind, TRIALS) | freeze(kind) for kind in (VOTE, LAUNCHER)}
    times[TORCHFT] = _isolated(recover, rounds) | _isolated(freeze)

    def cell(seconds: list[float]) -> str:
        if len(seconds) < 2:
            return "".join(map(tables.figures, seconds))
        return f"{statistics.median(seconds):.2f} / {max(seconds):.2f}"

    tables.show(
        f"Seconds until {RANKS} ranks train again: median / worst of {TRIALS} (torchft: {rounds})",
        ["", *times],
        ([fault, *(cell(each.get(fault, [])) for each in times.values())] for fault in times[VOTE]),
    )
    print()
    for fault, limit in ((FOLLOWER, 0.3), (LEADER, 1.0)):
        worst = max(times[VOTE][fault] + times[LAUNCHER][fault])
        tables.verdict(f"training {limit} s after {fault}", f"worst {worst:.2f} s", worst <= limit)


def show_transfer(rounds: int) -> None:
    """Print how fast a joiner gets a large state, and how far its peak memory rises."""
    nbytes = STATE_ARRAYS * ARRAY_BYTES
    plain = once(LAUNCHER, "send", STATE_ARRAYS)["seconds"]
    rows = [["send and recv", tables.figures(nbytes / plain / 1e9), ""]]
    ours, theirs = join(VOTE, rounds), _isolated(join, rounds)
    for name, (seconds, growth) in (("run_elastic", ours), (TORCHFT, theirs)):
        rows.append([name, *map(tables.figures, (nbytes / seconds / 1e9, growth / tables.MIB))])
    title = f"A state of {tables.size(nbytes)} goes to a joiner that has an initial one"
    tables.show(title, ["", "GB/s", "rise in peak memory, MiB"], rows)
    print()
    share = plain / ours[0]
    tables.verdict("the state at 90% of the transport's speed", f"{share:.0%}", share >= 0.9)
    tables.verdict("no second copy", f"{ours[1] / nbytes:.0%} more", ours[1] < nbytes / 4)


def show_steps(rounds: int) -> None:
    """Print the time for a step in which nothing fails."""
    steps = {f"NumPy, {n} of 10 floats": once(LAUNCHER, "healthy", 3 * rounds, n) for n in (1, 20)}
    ddp = once(LAUNCHER, "healthy_ddp", 3 * rounds, DDP_STEPS)
    ddp |= _isolated(once, "healthy_torchft", rounds, DDP_STEPS)
    columns = ["plain", "elastic", "elastic_between", TORCHFT]
    tables.show(
        "A healthy step on 2 ranks: microseconds",
        ["", "a plain loop", "run_elastic", "of which between steps", TORCHFT],
        (
            [name, *(tables.microseconds(row[c]) if c in row else "" for c in columns)]
            for name, row in (steps | {"DDP, Adam and BatchNorm": ddp}).items()
        ),
    )
    print()
    for name, row in steps.items():
        extra = row["elastic"] - row["plain"]
        is_met = extra <= max(5e-6, row["plain"] / 100)
        tables.verdict(f"{name}: 5 µs or 1% more", f"{extra * 1e6:+.1f} µs", is_met)
    share = ddp["elastic"] / ddp["plain"] - 1
    tables.verdict("DDP: 2% more", f"{share:+.1%}", share <= 0.02)


class Job:
    """Ranks that run one function of `elastic_ranks`. `cleanup` ends them."""

    def __init__(self, cleanup: contextlib.ExitStack, kind: str, size: int, *call: object) -> None:
        self._cleanup, self._kind, self._size = cleanup, kind, size
        pipe = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "pipe")
        os.mkfifo(pipe)
        self._pipe = cleanup.enter_context(open(pipe, "r+b", buffering=0))  # noqa: SIM115
        python = TORCHFT_BIN / "python" if kind == TORCHFT else sys.executable
        self._command = [python, "-m", "benchmarks.elastic_ranks", pipe, *call]
        self._env = os.environ | {"OMP_NUM_THREADS": "1"}
        # The rank that each process was started as, and the latest group's first reports.
        self._tasks: dict[int, int] = {}
        self.group: list[Line] = []
        if kind == LAUNCHER:
            elastic = ["--min-size", 2, "--max-restarts", 1000] if call[0] == "endure" else []
            launcher = [sys.executable, "-m", "ringleader", "run", "-n", size, *elastic]
            self._start([*launcher, *self._command], signal.SIGINT)
            return
        if kind == VOTE:
            addresses = ",".join(f"127.0.0.1:{hold_port(cleanup)}" for _ in range(size))
            self._env |= {"RINGLEADER_CLUSTER": addresses, "RINGLEADER_TOKEN": secrets.token_hex()}
        else:
            address = "127.0.0.1:29510"
            self._env |= {"TORCHFT_LIGHTHOUSE": f"http://{address}", "GLOO_SOCKET_IFNAME": "lo"}
            self._env |= {"TORCHFT_USE_OTEL": "false", "OTEL_SDK_DISABLED": "true"}
            self._start([TORCHFT_BIN / "torchft_lighthouse", "--min_replicas=2", "--bind", address])
        for task in range(size):
            self._start_rank(task)

    def read(self) -> Line:
        """Return the next line from any rank."""
        if not select.select([self._pipe], [], [], 180)[0]:
            raise SystemExit(f"{self._kind}: no rank has reported for three minutes")
        return json.loads(self._pipe.readline())

    def next_group(self) -> float:
        """Return when the last rank of the next group finished its first step."""
        groups = collections.defaultdict(list)
        while True:
            line = self.read()
            groups[key := (line["number"], line["size"])].append(line)
            if len(groups[key]) == line["size"]:
                self.group = groups[key]
                return max(line["at"] for line in self.group)

    def wait_until_whole(self) -> Line:
        """Return the report of the rank that started last."""
        while len(self.group) < self._size:
            self.next_group()
        return max(self.group, key=lambda line: line["began"])

    def strike(self, leader: bool, number: signal.Signals) -> tuple[float, Line]:
        """Return the seconds until the others train again, and the report of the replacement."""
        self.wait_until_whole()
        # A new process counts towards no majority for a second. The rest varies the timers' phase.
        time.sleep(1 + 0.3 * random.random())
        pid = random.choice([line["pid"] for line in self.group if line["leads"] == leader])
        began = time.monotonic()
        os.kill(pid, number)
        try:
            seconds = self.next_group() - began
        finally:
            if number == signal.SIGSTOP:
                with contextlib.suppress(ProcessLookupError):  # Its launcher has killed it.
                    os.kill(pid, signal.SIGKILL)
        if self._kind != LAUNCHER:
            self._start_rank(self._tasks[pid])
        return seconds, self.wait_until_whole()

    def _start_rank(self, task: int) -> None:
        self._env["RINGLEADER_TASK"] = str(task)
        self._tasks[self._start(self._command)] = task

    def _start(self, command: list[Any], stop: signal.Signals = signal.SIGKILL) -> int:
        # Faults make a lot of noise. What goes wrong in earnest shows as a rank that is silent.
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen([*map(str, command)], cwd=ROOT, env=self._env, **quiet)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.send_signal, stop)
        return process.pid


@contextlib.contextmanager
def _enduring(kind: str, arrays: int = 0) -> Iterator[Job]:
    with contextlib.ExitStack() as cleanup:
        yield Job(cleanup, kind, RANKS, "endure_torchft" if kind == TORCHFT else "endure", arrays)


def recover(kind: str, trials: int) -> dict[str, list[float]]:
    """Kill ranks. torchft has no leader but its lighthouse, whose death it does not survive."""
    faults = [FOLLOWER] if kind == TORCHFT else [FOLLOWER, LEADER]
    times: dict[str, list[float]] = {fault: [] for fault in (*faults, JOIN)}
    with _enduring(kind) as job:
        for fault in faults * trials:
            seconds, joiner = job.strike(fault == LEADER, signal.SIGKILL)
            times[fault].append(seconds)
            times[JOIN].append(joiner["at"] - joiner["began"])
    return times


def freeze(kind: str) -> dict[str, list[float]]:
    """Freeze each kind of rank once, since a timeout decides."""
    victims = ["a follower"] if kind == TORCHFT else ["a follower", "the leader"]
    with _enduring(kind) as job:
        return {f"{v} freezes": [job.strike(v == "the leader", signal.SIGSTOP)[0]] for v in victims}


def join(kind: str, rounds: int) -> list[float]:
    """Return the seconds in which a joiner gets a large state, and the rise in its peak memory."""
    with _enduring(kind, STATE_ARRAYS) as job:
        joiners = [job.strike(False, signal.SIGKILL)[1] for _ in range(rounds)]
    return [statistics.median(line[name] for line in joiners) for name in ("transfer", "growth")]


def once(kind: str, *call: object) -> Line:
    """Return what a function reports on two ranks."""
    with contextlib.ExitStack() as cleanup:
        return Job(cleanup, kind, 2, *call).read()


def _isolated(function: Any, *arguments: object) -> Any:
    """Call one of the functions above for torchft, in a network namespace."""
    call = json.dumps([function.__name__, *arguments])
    command = [*ISOLATED, sys.executable, "-m", "benchmarks.elastic", call]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[name](TORCHFT, *arguments)))
