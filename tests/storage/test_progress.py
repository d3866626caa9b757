import os
import pty
import select

from ringleader.storage import progress
from tests.harness.waiting import PATIENCE


def test_a_long_transfer_shows_on_a_terminal_as_text(monkeypatch):
    screen, terminal = pty.openpty()
    with (
        open(terminal, "w") as stderr,
        open(screen, "rb", buffering=0),
        monkeypatch.context() as patch,
    ):
        patch.setattr("sys.stderr", stderr), patch.setenv("TERM", "xterm")
        patch.setattr(progress, "_PATIENCE_SECONDS", 0)
        with progress.shown("saving [red]x", 4 << 20) as advance:
            advance(1 << 20)
            shown = b""
            while b"1.0/4.0 MiB" not in shown:
                assert select.select([screen], [], [], PATIENCE)[0]
                shown += os.read(screen, 4096)
    assert b"saving [red]x" in shown
