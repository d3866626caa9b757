"""Running the programs that Kubernetes is made of, and waiting for them."""

import contextlib
import subprocess
import time
from pathlib import Path

# Pods and images take much longer than anything in the other tests.
PATIENCE = 180.0


class Failed(Exception):
    """A program exited with an error."""


def run(*command, input=None, timeout=PATIENCE):
    words = [*map(str, command)]
    done = subprocess.run(words, input=input or "", capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise Failed(f"{' '.join(words)}\n{done.stdout}{done.stderr}")
    return done.stdout


@contextlib.contextmanager
def daemon(command, folder, prefix=()):
    """A process that logs to `folder`. It is killed at the end, since its state is thrown away."""
    with (
        open(Path(folder, f"{command[0]}.log"), "w") as log,
        subprocess.Popen(
            [*map(str, [*prefix, *command])], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def until(condition, what):
    """Like `eventually`, but slower, since each try starts a program, which may fail."""
    end, problem = time.monotonic() + PATIENCE, ""
    while True:
        try:
            if value := condition():
                return value
        except Failed as error:
            problem = f": {error}"
        assert time.monotonic() < end, f"gave up waiting for {what}{problem}"
        time.sleep(0.25)
