"""The tries at saving each step: which one counts, and which may be removed.

Of a step's complete tries, the one whose name is greatest counts. A new try is named above all
that it can see. Only tries that can never count again are removed, so however writers race or
die, no step that is to be kept is ever without a complete try.
"""

import re
import secrets
import time
from typing import NamedTuple

from ringleader.storage.files import Files
from ringleader.storage.urls import Url

MANIFEST = "manifest.json"
_PATH = re.compile(r"step-([0-9]{10,19})/([0-9]{6})-([0-9]{10})-([0-9a-f]{8})/[^/]+")
# Nobody is still writing a try that is this old.
_ABANDONED_SECONDS = 7 * 24 * 3600


class Attempt(NamedTuple):
    """One try. `began` is by its writer's clock."""

    step: int
    number: int
    began: int
    nonce: str

    @property
    def path(self) -> str:
        """Its folder."""
        return f"step-{self.step:010}/{self.number:06}-{self.began:010}-{self.nonce}"


class Catalogue:
    """One listing of a checkpoint's folder. Files that are not ours are left alone."""

    def __init__(self, files: Files, folder: Url) -> None:
        self._files, self._folder = files, folder
        self.contents: dict[Attempt, dict[str, int]] = {}
        for path, size in files.find(folder).items():
            if match := _PATH.fullmatch(path):
                attempt = Attempt(int(match[1]), int(match[2]), int(match[3]), match[4])
                self.contents.setdefault(attempt, {})[path.rpartition("/")[2]] = size
        self.complete = {a.step: a for a in sorted(self.contents) if MANIFEST in self.contents[a]}

    def new_attempt(self, step: int) -> Attempt:
        """Name a try that will take the place of any before it."""
        number = max((a.number for a in self.contents if a.step == step), default=0) + 1
        return Attempt(step, number, int(time.time()), secrets.token_hex(4))

    def tidy(self, saved: Attempt, keep: int | None) -> None:
        """Remove what is not needed now that `saved` is complete.

        Its step stays even if it is not among the last `keep`, as the only one known to be good.
        """
        oldest = min(list(self.complete)[-keep:], default=0) if keep else 0
        for attempt in self.contents:
            counting = self.complete.get(attempt.step, attempt)
            unfinished = MANIFEST not in self.contents[attempt]
            if (
                attempt < counting
                or (attempt.step < oldest and attempt.step != saved.step)
                or (unfinished and attempt.began < saved.began - _ABANDONED_SECONDS)
            ):
                self.remove(attempt)

    def remove(self, attempt: Attempt) -> None:
        """The manifest goes first, so that what is left is never taken for a checkpoint."""
        names = sorted(self.contents.get(attempt, ()), key=lambda name: name != MANIFEST)
        self._files.remove(self._folder, [f"{attempt.path}/{name}" for name in names])
