"""The package, built and installed as a user would, far from the clone."""

import itertools
import re
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

import ringleader as rl
from tests.install.environment import run

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", "\n".join(PROJECT["classifiers"]))
OLDEST_PYTHON = PROJECT["requires-python"].removeprefix(">=")
EXTRAS = PROJECT["optional-dependencies"]
DEVELOPERS_EXTRAS = {"bench", "buckets", "lint", "test"}
NO_CORE = "ringleader has no native core"


def oldest(requirements):
    assert all(">=" in requirement for requirement in requirements)
    return [requirement.replace(">=", "==") for requirement in requirements]


def examples():
    return re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)


def check_examples(user, transport="shm"):
    ranks, client = examples()
    ranks += "with rl.init() as world: print('over', world.transport)"
    outputs = [user.run(client), user.run(ranks, ranks=4)]
    assert outputs[1].count(f"over {transport}") == 4
    for output in outputs:
        assert (NO_CORE in output) == (transport == "tcp"), output


def test_the_wheel_holds_the_package_and_nothing_else(wheel, source):
    expected = {
        str(Path(*package.split("."), path.relative_to(source / folder)))
        for package, folder in PYPROJECT["tool"]["setuptools"]["package-dir"].items()
        for pattern in ("*.py", "*.pyi")
        for path in (source / folder).rglob(pattern)
    }
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    (core,) = [name for name in names if name.endswith(".so")]
    assert names == expected | {core, "ringleader/py.typed"}


def test_the_sdist_holds_no_tests_or_benchmarks(sdist):
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if re.search("/(tests|benchmarks)/", name)]


def test_the_wheel_installs_and_is_typed(user, wheel):
    user.install(wheel)
    check_examples(user)

    # Strict mypy objects to an untyped import, and to an `ignore` that has nothing to ignore.
    mistake = "rank: str = rl.init().rank  # type: ignore[assignment]"
    (user.folder / "typed.py").write_text("\n".join([*examples(), mistake]))
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", user.python]
    # The README's own `step` has no annotations.
    run(*mypy, "--allow-untyped-defs", "typed.py", cwd=user.folder)


def test_the_tutorial_installs_this_version(user, source):
    (commands,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    run("git", "clone", source, "clone", cwd=user.folder)
    output = run("bash", "-ec", f"{commands}pip show ringleader", cwd=user.folder / "clone")
    assert f"\nringleader, version {rl.__version__}\n" in output
    assert f"\nVersion: {rl.__version__}\n" in output


def test_a_git_url_installs(user, source):
    user.install(f"git+{source.as_uri()}")
    check_examples(user)


def test_the_sdist_installs_with_no_compiler(user, sdist):
    user.install(sdist, CC="/nonexistent")
    check_examples(user, "tcp")


@pytest.mark.parametrize("python", [OLDEST_PYTHON])
def test_the_sdist_installs_with_the_oldest_of_everything(user, sdist):
    user.install(*oldest(PYPROJECT["build-system"]["requires"] + PROJECT["dependencies"]))
    # With no index, pip cannot meet a requirement by replacing one of those.
    user.install("--no-build-isolation", "--no-index", sdist)
    check_examples(user)

    # These come after the build, since torch needs a later setuptools.
    extras = sorted(EXTRAS.keys() - DEVELOPERS_EXTRAS)
    requirements = oldest(sum((EXTRAS[extra] for extra in extras), PROJECT["dependencies"]))
    # CUDA's libraries run to gigabytes, and only a GPU would load them.
    user.install(*(requirement.replace("[ctk]", "") for requirement in requirements))
    for name in ["numpy", *extras]:
        user.run(Path(__file__).with_name("uses").joinpath(f"with_{name}.py").read_text(), ranks=1)


@pytest.mark.matrix
@pytest.mark.parametrize("python", PYTHONS)
def test_the_sdist_installs_on_each_python(user, sdist):
    user.install(sdist)
    check_examples(user)


def check_beside(user, library, ones):
    for first, second in itertools.permutations([library, "ringleader"]):
        program = f"""
            import {first}, {second}
            with ringleader.init() as world:
                total = world.all_reduce(({ones} * 2).numpy())
                print(total.tolist(), "over", world.transport)
        """
        assert user.run(program, ranks=2).count("[4.0, 4.0] over shm") == 2


@pytest.mark.matrix
def test_beside_tensorflow(user, wheel):
    user.install(wheel, "tensorflow-cpu")
    check_beside(user, "tensorflow", "tensorflow.ones(2)")


@pytest.mark.matrix
def test_beside_torch_and_as_its_backend(user, wheel):
    user.install(f"{wheel}[torch]", *oldest(EXTRAS["torch"]))
    check_beside(user, "torch", "torch.ones(2)")
    program = """
        import ringleader.torch
        import torch
        torch.distributed.init_process_group("ringleader")
        total = torch.ones(2)
        torch.distributed.all_reduce(total)
        print(total.tolist())
        torch.distributed.destroy_process_group()
    """
    assert user.run(program, ranks=2).count("[2.0, 2.0]") == 2
