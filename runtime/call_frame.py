"""What one call of a function may use while it runs."""

import concurrent.futures
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import DeadlineExceededError, RingleaderError
from ringleader.core.ops import OpDef, Spec, find_op
from ringleader.runtime import placement
from ringleader.runtime.contacts import Contacts
from ringleader.runtime.execution import check_exiting, computing
from ringleader.runtime.groups import GroupRef
from ringleader.runtime.kernel_context import KernelContext
from ringleader.runtime.memory import Budget
from ringleader.storage.files import Files, own_files


class CallFrame:
    """A call in the client's process. `interruption` gives the reason, if any, to stop a loop."""

    def __init__(self, interruption: Callable[[], RingleaderError | None]) -> None:
        self._interruption = interruption

    @property
    def files(self) -> Files:
        """The storage that the call may use."""
        return own_files()

    def check(self) -> None:
        """Raise if the call should stop before its loop's next iteration."""
        check_exiting()
        if reason := self._interruption():
            raise reason.reworded(f"a loop was stopped: {reason}")

    @property
    def host(self) -> Budget | None:
        """What limits the host's memory, if anything does."""
        return None

    def on_host(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Return inputs for a kernel that cannot read a GPU's memory."""
        return placement.on_host(inputs, self.host)

    def check_op(
        self, op: OpDef, inputs: Sequence[Array], attributes: Mapping[str, Any], gpu: int | None
    ) -> None:
        """Raise if shapes that have only now become known do not fit the op, or the memory."""
        op.infer([Spec(x.dtype, x.shape) for x in inputs], attributes)


class WorkerCallFrame(CallFrame):
    """One task's part of a call. If there are `groups`, the first is of all the call's tasks."""

    def __init__(self, context: KernelContext, groups: Any, contacts: Contacts) -> None:
        super().__init__(context.interruption)
        self._context, self._groups, self._contacts = context, groups, contacts
        self._everyone = GroupRef(groups[0][0], groups[0][1], contacts) if groups else None
        # No timeout by default: a peer may compute for long, and one that dies breaks the group.
        self._deadline = Deadline(context.operation_timeout or math.inf)
        self._sends: dict[int, concurrent.futures.Future[None]] = {}

    @property
    def files(self) -> Files:
        """See `CallFrame.files`."""
        return self._context.files

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Enclose the call, so that it fails on all of its tasks or on none."""
        if self._everyone is None:
            # A call on several tasks may wait for them, so only this kind holds a core or the exit.
            with self._context.cores or contextlib.nullcontext(), computing():
                yield
            return
        with self._context.groups.all_or_none(
            self._everyone, self._deadline.timeout
        ) as self._mailbox:
            yield
            for sent in self._sends.values():
                sent.result()

    def check(self) -> None:
        """See `CallFrame.check`."""
        super().check()
        if self._deadline.expired:
            raise DeadlineExceededError(f"a loop ran for longer than {self._deadline}")
        if self._everyone:
            self._context.groups.check(self._everyone)

    @property
    def host(self) -> Budget:
        """See `CallFrame.host`."""
        return self._context.store.budget()

    def check_op(
        self, op: OpDef, inputs: Sequence[Array], attributes: Mapping[str, Any], gpu: int | None
    ) -> None:
        """See `CallFrame.check_op`."""
        budget = self._context.store.budget(gpu)
        budget.check_room(sum(placement.output_sizes(op, inputs, attributes, gpu, budget.room)))

    def send(self, x: Array, peer: int, tag: int) -> list[Array]:
        """Start a send. In a loop, first wait for the previous one, so that they cannot pile up."""
        if previous := self._sends.get(tag):
            previous.result()
        self._sends[tag] = self._mailbox.send(x, peer, tag, self._deadline.remaining)
        return []

    def receive(self, peer: int, tag: int) -> list[Array]:
        """Wait for what `send` sent."""
        return [self._mailbox.receive(peer, tag, self._deadline.remaining)]

    def take_part(self, inputs: Sequence[Array], collective: str, group: int, **call: Any) -> Any:
        """Make this task's calls of a collective."""
        where = {"groups": [self._groups[group]], "contacts": self._contacts}
        results = find_op(collective).kernel(self._context, *inputs, **where, **call)
        return results if inputs else []
