"""The manual's examples, and the demo, run as a user would run them."""

import re
import sys
from pathlib import Path

import psutil
import pytest

import ringleader as rl
from tests.harness.processes import RINGLEADER, cli, finish, started
from tests.harness.waiting import eventually

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    return [
        pytest.param(text, id=f"{page.name}-{number}")
        for page in pages
        for number, text in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.parametrize("source", blocks("python"))
def test_an_example_runs(source, tmp_path):
    (tmp_path / "example.py").write_text(source)
    ranks = re.match(r"# ringleader run (.*) \S+\.py", source)
    launcher = [*RINGLEADER, "run", *ranks[1].split()] if ranks else [sys.executable]
    with started([*launcher, tmp_path / "example.py"]) as example:
        finish(example)


@pytest.mark.parametrize("text", blocks("text", [ROOT / "docs/clusters.md"]))
def test_the_sample_server_def_loads(text):
    assert rl.ServerDef.from_bytes(text.encode()).cpu_count == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


@pytest.mark.slow
def test_the_demo():
    with started([sys.executable, ROOT / "examples/demo.py"]) as demo:
        story = finish(demo)
    assert story.count("[[21.0, 30.0], [45.0, 66.0]]") == 3
    assert story.count("[[14.0, 20.0], [30.0, 44.0]]") == 2
    assert story.count("CPU, shm") == 5


@pytest.mark.slow
def test_the_elastic_example():
    flags = ["-n", 4, "--min-size", 2, "--max-restarts", 1]
    result = cli("run", *flags, ROOT / "examples/elastic_training.py", "--steps", 400)
    assert result.returncode == 0, result.stderr
    assert "restarting rank" in result.stderr and "3 ranks: going on from step 50" in result.stdout
    assert float(re.search(r"off by (\S+)", result.stdout)[1]) < 1e-6


@pytest.mark.slow
def test_the_elastic_example_resumes_after_every_rank_was_killed(tmp_path):
    script = [
        ROOT / "examples/elastic_training.py",
        "--kill-leader-at=-1",
        "--checkpoint",
        tmp_path,
    ]
    with started([*RINGLEADER, "run", "-n", 2, *script, "--steps", 10**9]) as launcher:
        eventually(rl.Checkpoint(tmp_path).steps, "a checkpoint")
        for rank in psutil.Process(launcher.pid).children():
            rank.kill()
        launcher.communicate()
    step = rl.Checkpoint(tmp_path).steps()[-1]
    result = cli("run", "-n", 3, *script, "--steps", step + 300)
    assert f"3 ranks: going on from step {step}" in result.stdout
    assert float(re.search(r"off by (\S+)", result.stdout)[1]) < 1e-6


def example(name, *flags):
    with started([sys.executable, ROOT / f"examples/{name}.py", *flags]) as program:
        return finish(program)


@pytest.mark.slow
def test_the_digits_example():
    story = example("digits")
    assert float(re.search(r"accuracy: (\S+)%", story)[1]) > 95
    assert float(re.search(r"one process's by (\S+)", story)[1]) < 1e-10
    assert float(re.search(r"traced step's by (\S+)", story)[1]) == 0


@pytest.mark.slow
def test_the_parameter_server_example():
    story = example("parameter_server")
    assert "after 300 updates on /job:ps" in story
    assert float(re.search(r"off by (\S+)", story)[1]) < 1e-4


@pytest.mark.slow
def test_the_kmeans_example():
    assert float(re.search(r"off by (\S+)", example("kmeans"))[1]) < 0.05


def example_on_ranks(name, count):
    with started([*RINGLEADER, "run", "-n", count, ROOT / f"examples/{name}.py"]) as launcher:
        return finish(launcher)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 4])
def test_the_task_farm_example(count):
    story = example_on_ranks("task_farm", count)
    assert "there are 664,579 primes below 10,000,000" in story
    assert sum(map(int, re.findall(r"did (\d+) tasks", story))) == 40


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 4])
def test_the_stencil_example(count):
    assert float(re.search(r"one process's by (\S+)", example_on_ranks("stencil", count))[1]) == 0
