import pytest

from ringleader.core.device_name import DeviceName
from ringleader.errors import InvalidArgumentError


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("", ""),
        ("/", ""),
        ("/job:foo/cpu:1/task:2/replica:1", "/job:foo/replica:1/task:2/device:CPU:1"),
        ("/job:*/task:3", "/task:3"),
        ("/device:GPU", "/device:GPU:*"),
        ("/device:cpu:3", "/device:cpu:3"),
        ("CPU:0", "/device:CPU:0"),
        ("job:a_1/task:1/task:2", "/job:a_1/task:2"),
    ],
)
def test_names_print_in_one_order(text, printed):
    assert str(DeviceName.parse(text)) == printed


@pytest.mark.parametrize(
    "text",
    [
        "foobar",
        "/job:123",
        "/job:a/replica:-1",
        "/job:a/bar:3",
        "/gpu:",
        "/gpu:3/x",
        "/task:1\n",
        3,
    ],
)
def test_bad_names_are_refused(text):
    with pytest.raises(InvalidArgumentError, match="name"):
        DeviceName.parse(text)


def test_a_pattern_needs_each_of_its_parts():
    name = DeviceName.parse("/job:a/replica:1/task:2")
    assert DeviceName.parse("/task:2").matches(name)
    assert not DeviceName.parse("/task:0").matches(name)
    assert not DeviceName.parse("/cpu:*").matches(name)
