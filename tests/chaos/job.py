"""A fleet that trains, and must end with the state of a plain loop in one process."""

import contextlib
import functools
import importlib
import signal
import tempfile
from pathlib import Path

import numpy as np

import ringleader as rl
from tests.chaos.fleet import Fleet, Violation, running
from tests.chaos.fork_server import fork_server

# Each kind of training, and what is slow for its ranks to import.
TRAININGS = {"numpy": ["ringleader.elastic.arrays"], "torch": ["ringleader.torch", "torch._dynamo"]}
# The training is in float64, and one step more or less moves a weight by about 1e-3.
ROUNDING = 1e-9


class Job(Fleet):
    """`training` is one of `TRAININGS`."""

    liveness = 1
    reports_errors = False

    def __init__(self, training, folder, *arguments):
        super().__init__(*arguments)
        self.program = f"tests.chaos.{training}_training", folder
        self.folder = Path(folder)
        self.checkpoint = rl.Checkpoint(self.folder / "run")

    def preempt(self, ranks):
        """Send SIGTERM, and wait until the ranks have left."""
        for rank in ranks:
            self.processes[rank].send_signal(signal.SIGTERM)
        self._wait_for_exit(ranks, 128 + signal.SIGTERM)

    def trap(self, call):
        """Wait until the first rank to make a call has died in it, and return that rank."""
        (self.folder / f"trap-{call}").touch()
        self.heal()
        return self.wait_until(
            f"no rank has died in {call}",
            lambda: [e["rank"] for e in self.events if e["kind"] == "gone"],
        )[0]

    def last_step(self):
        """Return the highest step since the mark."""
        return max((event["step"] for event in self.events if event["kind"] == "step"), default=0)

    def finish(self):
        """Stop the job, check every rank's state, and return the largest difference in it."""
        self.mark()
        (self.folder / "stop").touch()
        exits = self._wait_for_exit(self.ranks, 0)
        expected = importlib.import_module(self.program[0]).undisturbed(self.last_step())
        largest = 0.0
        for event in exits:
            for name, value in expected.items():
                found = event["state"].get(name, np.nan)
                if not (difference := np.abs(np.subtract(found, value)).max()) <= ROUNDING:
                    raise Violation(
                        f"a wrong state: after {self.last_step()} steps, rank {event['rank']}'s "
                        f"{name} is {found}, and an undisturbed run's is {value}"
                    )
                largest = max(largest, difference)
        return largest

    def _wait_for_exit(self, ranks, status):
        exits = self.wait_for(ranks, "exited", lambda event: event["kind"] == "exit")
        if wrong := [event for event in exits if event["status"] != status]:
            raise Violation(f"a rank was to exit with status {status}: {wrong[0]}")
        for rank in ranks:
            self.kill(rank)
        return exits


@contextlib.contextmanager
def jobs_of(training):
    """Yield a function that runs a job as `fleet_of` does a fleet."""

    @contextlib.contextmanager
    def job_of(placement, transport, bug=None):
        with tempfile.TemporaryDirectory() as folder:
            make = functools.partial(Job, training, folder)
            with running(make, start, placement, transport, bug) as job:
                yield job

    with fork_server("tests.chaos.training", "ringleader.cli", *TRAININGS[training]) as start:
        yield job_of
