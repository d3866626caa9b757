"""The version is written once, as `rl.__version__`. tests/install checks the package's metadata."""

import re
from pathlib import Path

import ringleader as rl
from tests.harness.processes import cli


def test_the_command_prints_the_version():
    assert cli("--version").stdout == f"ringleader, version {rl.__version__}\n"


def test_the_changelog_starts_with_the_version():
    changelog = (Path(__file__).parent.parent / "CHANGELOG.md").read_text()
    assert re.search(r"^## (\S+)", changelog, re.M)[1] == rl.__version__
