"""The Python side of a lane: dials its links, explains its failures, and runs its callbacks."""

import math
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from ringleader.cluster.rpc import forking
from ringleader.collective.calls.callbacks import Callbacks
from ringleader.collective.calls.failures import Failures
from ringleader.collective.calls.futures import RequestFuture
from ringleader.collective.engine import dtype_names
from ringleader.collective.engine.lanes import Lane, Outcome, Record, Request, RequestKind
from ringleader.collective.engine.plan import Staging
from ringleader.collective.health import recorder
from ringleader.collective.mesh.mesh import Mesh, Traffic
from ringleader.core.errors import (
    CancelledError,
    DeadlineExceededError,
    FailedPreconditionError,
    RingleaderError,
)

_CLOSED = "the group is closed"


class Endpoint:
    """What `Communicator` and `Mailbox` share, as the owners of a lane each.

    The native lane looks up `decode_dtype`, `connect`, `refuse_entry`, `future_of` and `raise_for`
    by name.
    """

    lane: Lane
    decode_dtype = staticmethod(dtype_names.decode)

    def __init__(self, mesh: Mesh, traffic: Traffic, failures: Failures) -> None:
        self.mesh, self.failures = mesh, failures
        self.callbacks = Callbacks()
        self._traffic = traffic
        self._lock = threading.Lock()
        self._watched: dict[Request, Callable[[], None]] = {}
        self._thread: threading.Thread | None = None

    @property
    def is_callback_thread(self) -> bool:
        """Whether the caller is the thread that settles futures."""
        return threading.get_ident() == self.lane.callback_thread

    def connect(self, rank: int) -> None:
        """Begin making a link."""
        self.mesh.connect(self._traffic, rank)

    def refuse_entry(self) -> NoReturn:
        """Raise the reason that the lane cannot take a call."""
        forking.refuse_child()
        raise FailedPreconditionError(
            _CLOSED if self.lane.closed else "a signal handler cannot make a call during another"
        )

    def future_of(
        self, request: Request, finish: Callable[[Any], Any] | None = None
    ) -> RequestFuture:
        """Return the future of a request that is in the background."""
        if self._thread is None:
            self._start_thread()
        return RequestFuture(self, request, finish)

    def raise_for(self, request: Request, interruption: BaseException | None) -> NoReturn:
        """Raise the error of a blocking call, or what interrupted its wait."""
        if interruption is None:
            raise self.failures.tell(self.explain(request)) from None
        entry = self._entry_of(request)
        if isinstance(interruption, Exception):
            cause = self.mesh.blame(interruption)
        else:
            call = recorder.name_call(Record(*request.record())).removesuffix(",")
            cause = self.mesh.abort(f"was interrupted by {type(interruption).__name__} in {call}")
        # The lane is broken, so this ends at once. After it, nothing touches the call's arrays.
        request.wait(math.inf)
        if request.staging:
            request.staging.give_back()
        entry.end(interruption)
        self.failures.tell(cause)
        raise interruption

    def check_entry(self, blocking: bool) -> None:
        """Raise if no call can be made here and now."""
        if forking.is_child or self.lane.closed:
            self.refuse_entry()
        # It would hold up every other future's callbacks, and it may be waiting for one.
        if blocking and self.is_callback_thread:
            raise FailedPreconditionError("in a future's callback, pass async_op=True")

    def wait(self, request: Request) -> Any:
        """Return the result of a blocking call."""
        try:
            outcome = request.wait(math.inf)
        except BaseException as interruption:
            self.raise_for(request, interruption)
        if outcome != Outcome.DONE:
            self.raise_for(request, None)
        return request.result()

    def abort_started_call(self, interruption: BaseException) -> None:
        """Break the group if a signal handler raised just as this thread had started a call.

        Otherwise the call would go on, and write to its arrays, after it had raised.
        """
        me = threading.get_ident()
        for request in self.lane.pending(-1):
            if request.thread == me and not request.background:
                self.raise_for(request, interruption)

    def explain(self, request: Request) -> BaseException:
        """Return the error of a request that did not succeed, and break the group if need be."""
        if request.outcome == Outcome.CANCELLED:
            return CancelledError("the group closed before the message came")
        record, entry = Record(*request.record()), self._entry_of(request)
        if request.staging:
            self._end_staging(request.staging, request.outcome)
        error: BaseException
        if request.outcome < Outcome.INTERRUPTED:
            error = self._explain_refusal(request, record)
        else:
            error = cause = self.mesh.root_cause(self.lane) or CancelledError(_CLOSED)
            if record.began:
                error = cause.reworded(f"{recorder.name_call(record)} failed: {cause}")
            interruption = self.lane.exception
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and interruption and not isinstance(interruption, Exception):
                self.lane.exception = None
                self.failures.tell(cause)
                raise interruption
        entry.end(error)
        return error

    def ignore_failure(self, request: Request) -> None:
        """Note that a request's failure need not be reported."""
        self.failures.forget(self._entry_of(request))

    def watch(self, request: Request, settle: Callable[[], None]) -> None:
        """Have `settle` called when a request has ended: here if it has, or else on our thread."""
        self._watched[request] = settle
        if not request.watch() and (unsettled := self._watched.pop(request, None)):
            unsettled()

    def stop(self) -> None:
        """Close the lane, and wait for the last callbacks."""
        self.lane.close()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _explain_refusal(self, request: Request, record: Record) -> RingleaderError:
        """Return the error of a request that failed and broke nothing."""
        raise NotImplementedError

    def _end_staging(self, staging: Staging, outcome: int) -> None:
        staging.give_back()
        if outcome == Outcome.TIMED_OUT and staging.is_waiting:
            waited = f"waited {self.lane.failure()[2]:g} s for the work on its own CUDA stream"
            self.mesh.fail(DeadlineExceededError(f"{self.mesh.describe(self.mesh.rank)} {waited}"))

    def _entry_of(self, request: Request) -> recorder.RecordedCall:
        with self._lock:
            if request.entry is None:
                request.entry = self.mesh.recorder.add(Record(*request.record()))
            entry: recorder.RecordedCall = request.entry
            return entry

    def _start_thread(self) -> None:
        with self._lock:
            if self._thread is None:
                # A daemon, so that at exit it is `close` that decides what is waited for.
                thread = threading.Thread(
                    target=self._settle_futures, name="ringleader-futures", daemon=True
                )
                thread.start()
                self._thread = thread

    def _note(self, request: Request, error: BaseException) -> None:
        """Note a failure, unless it is of a receive whose sender has left.

        Had this rank closed first, that receive would have been cancelled without an error.
        """
        has_left = self.lane.failure()[1] in self.mesh.state.departed
        is_unmatched = (
            request.purpose == RequestKind.RECEIVING and request.outcome == Outcome.LINK_CLOSED
        )
        if request.outcome != Outcome.CANCELLED and not (is_unmatched and has_left):
            self.failures.note(request.entry, error)

    def _settle_futures(self) -> None:
        self.lane.callback_thread = threading.get_ident()
        while request := self.lane.next_finished():
            # Even if nobody asks for its result, the other ranks must hear of a failure.
            if request.outcome != Outcome.DONE:
                self._note(request, self.explain(request))
            if settle := self._watched.pop(request, None):
                settle()
            self.callbacks.run(request)
            del request, settle  # Or an idle thread would keep the last call's arrays alive.
        self.lane.callback_thread = 0
