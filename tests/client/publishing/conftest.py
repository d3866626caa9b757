import pytest

import ringleader as rl


@pytest.fixture
def other(cluster):
    """A second client, which also sees that no name outlasts the test."""
    with rl.connect(cluster) as second:
        yield second
        for name in second.published():
            second.unpublish(name)


@pytest.fixture
def ctx(other, ctx):
    """Made after `other`, so that it is the default context."""
    return ctx
