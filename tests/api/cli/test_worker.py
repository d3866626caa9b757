import json
import re
import signal
from pathlib import Path

import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.certificates import Authority
from tests.harness.processes import RINGLEADER, addresses, cli, is_gone, started
from tests.harness.waiting import PATIENCE


@pytest.mark.slow
@pytest.mark.parametrize("how", ["file", "flags", "environment"])
def test_a_worker_serves_refuses_a_twin_and_stops_cleanly(tmp_path, how):
    with addresses(1) as [address]:
        (tmp_path / "def").write_bytes(rl.ServerDef({"ps": [address]}).to_bytes())
        flags, variables = {
            "file": (["--server-def", tmp_path / "def"], {}),
            "flags": (["--cluster", address, "--task", 0, "--job", "ps"], {}),
            "environment": ([], {"TF_CONFIG": json.dumps({"cluster": {"ps": [address]}})}),
        }[how]
        with started([*RINGLEADER, "worker", *flags], **variables) as worker:
            assert (
                worker.stdout.readline() == f"/job:ps/replica:0/task:0 is listening on {address}\n"
            )
            twin = cli("worker", *flags, **variables)
            assert twin.returncode == 1
            assert twin.stderr == f"ringleader: cannot listen on {address}: the port is in use\n"
            with rl.connect(address) as ctx:
                ctx.barrier()
                ctx.wait()
                worker.terminate()
                assert worker.wait(PATIENCE) == 0
            assert all(" INFO " in line for line in worker.stderr)


def test_a_bad_definition_is_one_line(tmp_path):
    (tmp_path / "def").write_text("task_indx: 1")
    result = cli("worker", "--server-def", tmp_path / "def")
    expected = f"{tmp_path / 'def'}: line 1: unknown field 'task_indx'; did you mean 'task_index'?"
    assert (result.returncode, result.stderr) == (1, f"ringleader: {expected}\n")


def test_up_says_how_to_connect_and_status_reports():
    with started([*RINGLEADER, "up", "-n", 3]) as up:
        text = "".join(up.stdout.readline() for _ in range(11))
        where, pids = zip(*re.findall(r"(127\S+) +pid (\d+)", text), strict=True)
        token_file = Path(re.search(r"cat (\S+)\)", text)[1])
        token = token_file.read_text().strip()
        assert token not in text and token_file.stat().st_mode & 0o077 == 0

        report = json.loads(cli("status", where[1], "--json", RINGLEADER_TOKEN=token).stdout)
        assert [(t["address"], t["alive"]) for t in report["tasks"]] == [(a, True) for a in where]
        assert (
            report["leader"] in [task["name"] for task in report["tasks"]] and report["term"] >= 1
        )
        assert "3 of 3 tasks up" in cli("status", where[0], RINGLEADER_TOKEN=token).stdout
        assert "no token" in cli("status", where[0]).stderr

        up.send_signal(signal.SIGINT)
        assert up.wait(PATIENCE) == 0
    assert all(is_gone(int(pid)) for pid in pids) and not token_file.exists()
    down = cli("status", where[0], "--timeout", 0.5)
    assert down.returncode == 1 and "connection refused" in down.stderr


def test_flags_give_json_logs_a_token_file_and_tls(tmp_path):
    tls = Authority(tmp_path).issue()
    (tmp_path / "token").write_text("from a file\n")
    flags = ["--tls-ca", tls.ca, "--tls-cert", tls.cert, "--tls-key", tls.key]
    flags += ["--token-file", tmp_path / "token", "--log-format", "json", "--memory-limit", "1K"]
    with (
        addresses(1) as [address],
        started([*RINGLEADER, "worker", "--cluster", address, *flags]) as worker,
    ):
        ctx = rl.connect(address, token="from a file", tls=rl.TLS(tls.ca), mode="sync")
        with ctx, pytest.raises(MemoryError):
            xp.ones(200, device="/task:0")
        worker.terminate()
        out, err = worker.communicate(timeout=PATIENCE)
    lines = [json.loads(line) for line in err.splitlines()]
    assert (worker.returncode, out) == (0, "") and "from a file" not in err
    assert any("is listening" in line["message"] and line["level"] == "info" for line in lines)
