import time

# Far more than anything takes, so that a loaded machine fails no test.
PATIENCE = 30.0


def eventually(condition, what="the condition"):
    """Poll for a state that offers no event, and return its first true value."""
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value
