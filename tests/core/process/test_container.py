import pytest

from ringleader.core.process import container


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def lay_out(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return container.cores(), container.memory()

    monkeypatch.setattr(container, "_OWN_GROUPS", tmp_path / "membership")
    monkeypatch.setattr(container, "_MOUNT", tmp_path)
    monkeypatch.setattr(container, "visible_cores", lambda: 64)
    return lay_out


def test_the_tightest_limit_above_a_process_counts_in_version_2(machine):
    files = {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "max 100000"}
    files |= {"pod/memory.max": 2000, "pod/app/memory.max": 1000, "memory.max": "max"}
    assert machine("0::/pod/app", files) == (2, 1000)


def test_a_version_1_container_finds_its_limits_at_the_root(machine):
    files = {"cpu,cpuacct/cpu.cfs_quota_us": 50000, "cpu,cpuacct/cpu.cfs_period_us": 100000}
    files["memory/memory.limit_in_bytes"] = 4096
    assert machine("4:cpu,cpuacct:/on/the/host\n3:memory:/on/the/host", files) == (1, 4096)


def test_without_limits_the_machine_counts(machine):
    cores, memory = machine("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 9})
    assert cores == 64 and memory > 1 << 28
