import pytest

from ringleader.cluster.bootstrap.host_list import MAX_ENTRIES, expand_counts, expand_hosts
from ringleader.errors import InvalidArgumentError


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a", "a"),
        ("n[009-011],b04-[09-10]", "n009 n010 n011 b04-09 b04-10"),
        ("z,n[9-10,3,07].ib,10.0.0.[1-2]", "z n9.ib n10.ib n3.ib n07.ib 10.0.0.1 10.0.0.2"),
        ("r[1-2]n[0,5]", "r1n0 r1n5 r2n0 r2n5"),
    ],
)
def test_hosts_keep_their_order_and_padding(text, hosts):
    assert expand_hosts(text) == hosts.split()


def test_counts_repeat():
    assert expand_counts("2(x3),1(x2),7") == [2, 2, 2, 1, 1, 7]


@pytest.mark.parametrize(
    "text", ["", "a,,b", "n[1-2", "n]", "n[]", "n[3-1]", "n[1-]", "n[a]", "a b"]
)
def test_a_bad_host_list_is_refused(text):
    with pytest.raises(InvalidArgumentError):
        expand_hosts(text)


@pytest.mark.parametrize("text", ["", "0", "2(x0)", "2(3)", "2,", "-1"])
def test_bad_counts_are_refused(text):
    with pytest.raises(InvalidArgumentError, match="expected counts"):
        expand_counts(text)


@pytest.mark.parametrize(
    ("expand", "text"),
    [
        (expand_hosts, "n[0-999999999999]"),
        (expand_hosts, "a[0-999]b[0-999]c[0-999]"),
        (expand_hosts, f"a[1-{MAX_ENTRIES}],b"),
        (expand_counts, "1(x999999999)"),
    ],
)
def test_expansion_has_a_limit(expand, text):
    with pytest.raises(InvalidArgumentError, match=f"limit of {MAX_ENTRIES}"):
        expand(text)
