"""What a worker provides to kernels that need more than their inputs."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ringleader.collective.transport.transfer import TransferClient
from ringleader.core.errors import RingleaderError
from ringleader.runtime import placement
from ringleader.runtime.contacts import Contacts
from ringleader.runtime.groups import ClientGroups
from ringleader.runtime.store import TensorStore
from ringleader.storage.files import Files


@dataclasses.dataclass
class KernelContext:
    """What a kernel may use, if its op `takes_context`."""

    # The client's name for this task.
    task: str
    groups: ClientGroups
    transfers: Callable[[str, Contacts], TransferClient]
    operation_timeout: float | None
    files: Files
    store: TensorStore
    # Held while a kernel computes, if the ServerDef limits how many may.
    cores: threading.Semaphore | None
    # Returns why the running op should stop, if it should. The `OpRunner` sets it.
    interruption: Callable[[], RingleaderError | None] = lambda: None

    def on_host(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Return inputs for a kernel that cannot read a GPU's memory."""
        return placement.on_host(inputs, self.store.budget())
