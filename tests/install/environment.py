import os
import subprocess
import sys
import textwrap

import psutil


def run(*command, cwd, **variables):
    """Run a command to success, and return all that it printed."""
    # An empty variable counts as unset. Ranks share the bytecode that the first of them writes.
    clean = {"PYTHONPATH": "", "MYPYPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
    result = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | clean | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


class Environment:
    """A user's folder, with a virtual environment that starts empty."""

    def __init__(self, folder, python):
        self.folder = folder
        self.python = folder / "venv/bin/python"
        self.ringleader = folder / "venv/bin/ringleader"
        run(python, "-m", "venv", "--without-pip", "venv", cwd=folder)

    def install(self, *arguments, **variables):
        # A cached wheel would stand in for the very build that is being tested.
        options = ["--quiet", "--no-cache-dir", "--no-compile"]
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        run(*pip, "install", *options, *arguments, cwd=self.folder, **variables)

    def run(self, source, ranks=None):
        """Run a program, alone or under `ringleader run`."""
        (self.folder / "program.py").write_text(textwrap.dedent(source))
        launcher = [self.ringleader, "run", "-n", str(ranks)] if ranks else [self.python]
        return run(*launcher, "program.py", cwd=self.folder)

    def processes(self):
        """Those still running here, even if they have lost their parent."""
        return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(self.folder)]
