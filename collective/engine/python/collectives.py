"""The lane for collectives: numbers them, and runs one after another."""

# ruff: noqa: D102
import math
import time
from typing import Any

from ringleader.collective.engine.lanes import Outcome, RequestKind
from ringleader.collective.engine.pattern import Hop, decode_pattern
from ringleader.collective.engine.plan import Part
from ringleader.collective.engine.python.call import Mismatch, run_call
from ringleader.collective.engine.python.interpreter import Routine, Transfers
from ringleader.collective.engine.python.lane import Lane, Request


class Collectives(Lane):
    """See `lanes.CollectiveLane`."""

    def __init__(self, owner: Any, rank: int, size: int, timeout: float) -> None:
        super().__init__(owner, rank, size, timeout)
        self.calls, self.last_success = -1, 0
        self.caller = 0
        self._last_call: float = math.inf
        self._pattern: list[Hop] = []
        self._call: Routine[Any] | None = None
        self._waiting = Transfers()

    def start(
        self, parts: list[Part], timeout: float | None, background: bool, resumes: bool, /
    ) -> Request:
        request = Request(self, RequestKind.COLLECTIVE, parts, timeout, background)
        request.resumes = resumes
        with self.changed:
            # The lane's own timeout does not count the time for which a call is queued.
            if timeout is not None:
                self._start_clock(request)
            return self._submit(request)

    def set_pattern(self, pattern: bytes, /) -> None:
        self._pattern = decode_pattern(pattern)

    def use_board(self, board: Any, /) -> None:
        """Without the native core there is no shared memory."""
        raise NotImplementedError

    def limit(self, last_call: int, /) -> None:
        self._last_call = last_call

    def awaited_by(self, request: Request) -> list[int]:
        """A queued request waits for whoever the first one does."""
        return sorted(self._receives or self._sends)

    def _advance(self) -> bool:
        unsendable = self._sends.keys() & self._write_closed
        if lost := unsendable or self._receives.keys() & self._read_closed:
            self._fail(Outcome.LINK_CLOSED, min(lost))
        is_filling = any(rank in self._waiting.fill for rank in self._receives)
        if is_filling or (self._waiting.flush and self._sends) or not self._pending:
            return False
        request = next(iter(self._pending))
        if self._call is None:
            request.number = self.calls = self.calls + (not request.resumes)
            if self.calls > self._last_call:
                self._fail(Outcome.PAST_LAST_CALL)
                return True
            request.began = time.monotonic()
            self._start_clock(request)
            self._call = run_call(self._rank, self._size, self.calls, self._pattern, request.parts)
        try:
            transfers = next(self._call)
        except StopIteration as finished:
            self._call, request.made, self.last_success = None, finished.value, self.calls
            self.finish(request, Outcome.DONE)
        except Mismatch as mismatch:
            self._call, request.noted = None, mismatch.frames
            self.finish(request, Outcome.MISMATCHED)
        else:
            if transfers.polls:
                self._polls = True
                return False
            self._waiting = Transfers(fill=transfers.fill, flush=transfers.flush)
            for rank, data in transfers.sends:
                self._send(rank, data)
            for rank, space in transfers.receives:
                self._receive(rank, space)
        return True
