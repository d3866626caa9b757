"""The manual's examples, and the demo, run as a user would run them."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import ringleader as rl
from tests.harness.processes import RINGLEADER, cli, finish, started
from tests.harness.waiting import PATIENCE, eventually

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")]
PAGES += sorted(ROOT.glob("docs/*.md"))
TUTORIAL = ROOT / "docs/tutorial.md"
# Which task wins an election differs from run to run, and so does which rank then dies or prints.
VARIES = re.compile(r"^\[\d\]|(?<=led by )\S+|rank \d(?= was killed)")


def code_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def marks_of(page, example):
    if re.search("import cupy|device:GPU", example):
        return [pytest.mark.gpu]
    if "import torch" in example:
        return [pytest.mark.peers]
    return [] if page in (ROOT / "README.md", TUTORIAL) else [pytest.mark.slow]


def blocks(language, pages):
    return [
        pytest.param(text, id=f"{page.name}-{number}", marks=marks_of(page, text))
        for page in pages
        for number, text in enumerate(code_in(page, language))
    ]


@pytest.mark.parametrize("source", blocks("python", [p for p in PAGES if p != TUTORIAL]))
def test_an_example_runs(source, tmp_path):
    (tmp_path / "example.py").write_text(source)
    ranks = re.match(r"# ringleader run (.*) \S+\.py", source)
    launcher = [*RINGLEADER, "run", *ranks[1].split()] if ranks else [sys.executable]
    with started([*launcher, tmp_path / "example.py"]) as example:
        finish(example)


@pytest.mark.parametrize("text", blocks("text", [ROOT / "docs/clusters.md"]))
def test_the_sample_server_def_loads(text):
    assert rl.ServerDef.from_bytes(text.encode()).cpu_count == 2


@pytest.mark.parametrize("transcript", blocks("console", [TUTORIAL]))
def test_the_tutorial_shows_real_output(transcript, tmp_path):
    for source in code_in(TUTORIAL, "python"):
        (tmp_path / re.match(r"# (\w+\.py)\n", source)[1]).write_text(source)
    command, *shown = transcript.splitlines()
    program, *arguments = shlex.split(command.removeprefix("$ "))
    result = subprocess.run(
        {"ringleader": RINGLEADER, "python": [sys.executable]}[program] + arguments,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=2 * PATIENCE,
    )

    def steady(lines):
        return sorted(VARIES.sub("*", line) for line in lines)

    assert result.returncode == 0, result.stdout
    assert steady(result.stdout.splitlines()) == steady(shown)


def anchors_of(page):
    """The anchor that GitHub gives each heading."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    linked = {ROOT / path for path in re.findall(r"\]\((\S+\.md)\)", prose_of(readme))}
    assert linked | {readme} == set(PAGES)


def test_make_help_describes_every_target():
    phony = re.findall(r"^\.PHONY:(.*)", (ROOT / "Makefile").read_text(), re.M)
    with started(["make", "--directory", ROOT, "help"], MAKEFLAGS="--silent") as make:
        described = dict(line.split(maxsplit=1) for line in finish(make).splitlines())
    assert sorted(described) == sorted(" ".join(phony).split())


@pytest.mark.slow
def test_the_demo():
    with started([sys.executable, ROOT / "examples/demo.py"]) as demo:
        story = finish(demo)
    assert story.count("[[21.0, 30.0], [45.0, 66.0]]") == 3
    assert story.count("[[14.0, 20.0], [30.0, 44.0]]") == 2
    assert story.count("CPU, shm") == 5


def check_the_weights(output, steps):
    """The ranks must have printed the weights of a lone process that nothing disturbed."""
    alone = example("elastic_training", "--kill-leader-at=-1", "--steps", steps)
    expected, *found = map(json.loads, re.findall(r"weights: (.*)", f"{alone}\n{output}"))
    assert expected == pytest.approx(range(10), abs=0.05)
    assert found and all(weights == pytest.approx(expected, abs=1e-9) for weights in found)


@pytest.mark.slow
def test_the_elastic_example():
    flags = ["-n", 3, "--min-size", 2, "--max-restarts", 1]
    result = cli("run", *flags, ROOT / "examples/elastic_training.py")
    assert result.returncode == 0, result.stderr
    assert "restarting rank" in result.stderr and result.stdout.count("step 0 on") == 1
    check_the_weights(result.stdout, steps=600)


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
    result = cli("run", "-n", 3, *script, "--steps", step + 200)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(f"[0] step {step} on 3 ranks")
    check_the_weights(result.stdout, steps=step + 200)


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
def test_the_sharded_digits_example():
    story = example("sharded_digits")
    assert story.count("has read 449 of the 1797") == 3
    assert float(re.search(r"accuracy: (\S+)%", story)[1]) > 90
    assert "differ from NumPy's: 0" in story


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
