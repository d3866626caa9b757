import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness.waiting import eventually
from tests.install.environment import Environment, run

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def source():
    """A new repository of the tracked files, so that nothing built or forgotten can help."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in run("git", "ls-files", "-z", cwd=ROOT).split("\0"):
            if (ROOT / name).is_file():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, copy / name)
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], ["commit", "--message=Copy"]):
            run(*git, *command, cwd=copy, GIT_CONFIG_GLOBAL="/dev/null")
        yield copy


@pytest.fixture(scope="session")
def dist(source):
    # By default the wheel is built from the sdist, so a file that the sdist lacks will show.
    run(sys.executable, "-m", "build", cwd=source)
    return source / "dist"


@pytest.fixture
def sdist(dist):
    return next(dist.glob("*.tar.gz"))


@pytest.fixture
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture
def python():
    """The version to test on. Unless a test names one, it is the one that built the wheel."""


@pytest.fixture
def user(python):
    executable = ROOT / f"build/python{python}/bin/python" if python else sys.executable
    # pytest would keep a tmp_path, and these run to gigabytes.
    with tempfile.TemporaryDirectory() as folder:
        environment = Environment(Path(folder).resolve(), executable)
        yield environment
        eventually(lambda: not environment.processes(), "the user's processes to end")
