"""A firewall that rejects makes a living leader's port look like a dead one's."""

import contextlib
import itertools
import sys
from pathlib import Path

import pytest

from benchmarks import namespaces
from tests.chaos import firewall
from tests.harness.processes import started
from tests.harness.waiting import eventually

pytestmark = pytest.mark.root


@pytest.mark.parametrize("rejection", firewall.REJECTIONS)
def test_a_leader_behind_a_firewall_is_replaced_and_never_leads_beside_the_next(
    rejection, tmp_path
):
    (log := tmp_path / "claims").touch()

    def claims():
        rows = (line.split() for line in log.read_text().split("\n")[:-1])
        return [(float(when), int(task)) for when, task in rows]

    def has_led_for_a_while(task):
        return [claimant for _, claimant in claims()[-200:]] == [task] * 200

    with namespaces.hosts(3) as hosts, contextlib.ExitStack() as running:
        where = [f"{host.ip}:2222" for host in hosts]
        for index, host in enumerate(hosts):
            program = sys.executable, Path(__file__).with_name("claimant.py"), log, index, *where
            running.enter_context(started(host.command(*program), RINGLEADER_TOKEN="t"))
        leader = eventually(lambda: [t for t in range(3) if has_led_for_a_while(t)])[0]
        for _ in range(2):
            others = [task for task in range(3) if task != leader]
            firewall.block(
                hosts[leader], [hosts[t] for t in others], firewall.REJECTIONS[rejection]
            )
            successor = eventually(lambda among=others: [*filter(has_led_for_a_while, among)])[0]
            firewall.clear(hosts[leader])
            leader = successor

    # A task that has been replaced may win again, but two that lead at once take turns constantly.
    turns = list(itertools.groupby(task for _, task in sorted(claims())))
    assert len(turns) < 6
