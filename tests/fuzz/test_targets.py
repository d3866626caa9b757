import pytest

from tests.fuzz.engine import fuzz
from tests.fuzz.targets import TARGETS, Target


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_accepts_or_refuses_and_never_crashes(name):
    for seed in TARGETS[name].seeds:
        TARGETS[name].parse(seed)
    assert 50 < fuzz(TARGETS[name], 5000).accepted < 5000


def test_the_fuzzer_finds_a_careless_parser():
    with pytest.raises(AssertionError, match="ValueError"):
        fuzz(Target([b"12"], lambda data: data.decode("latin-1").isdigit() and int(data)), 5000)
