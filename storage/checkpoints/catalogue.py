"""Lists a checkpoint folder's steps, and the attempts to save each.

A step's value is its last complete attempt, and a new attempt is numbered above all that it sees.
A rewind is an empty file that begins a generation, and hides earlier generations' later steps.
So one listing of the top level gives every possible step, and few step folders need to be opened.
"""

import re
import secrets
import time
from collections.abc import Iterable
from typing import NamedTuple, Self

from ringleader.core.errors import FailedPreconditionError, NotFoundError
from ringleader.storage.checkpoints import manifest
from ringleader.storage.files import Files
from ringleader.storage.urls import Url

_STEP = r"step-([0-9]{10,19})(?:\.([1-9][0-9]{0,5}))?"
_ATTEMPT = r"([0-9]{6})-([0-9]{10})-([0-9a-f]{8})"
_FILE = re.compile(rf"{_STEP}/{_ATTEMPT}/([^/]+)")
# These search all the names at once, each between slashes.
_STEPS = re.compile(rf"/{_STEP}(?=/)")
_LOCKS = re.compile(rf"/\.{_STEP}-{_ATTEMPT}\.lock(?=/)")
_REWINDS = re.compile(r"/rewind-([0-9]{6})-to-(-1|[0-9]{1,19})(?=/)")


class Attempt(NamedTuple):
    """One attempt to save a step. `began` is by its writer's clock."""

    step: int
    generation: int
    number: int
    began: int
    nonce: str

    @classmethod
    def parse(cls, step: str, generation: str, number: str, began: str, nonce: str) -> Self:
        """Read the fields of a name."""
        return cls(int(step), int(generation or 0), int(number), int(began), nonce)

    @property
    def step_folder(self) -> str:
        """The step's folder, which holds the attempt's."""
        return _step_folder(self.step, self.generation)

    @property
    def path(self) -> str:
        """The attempt's folder."""
        return f"{self.step_folder}/{self.number:06}-{self.began:010}-{self.nonce}"

    @property
    def lock(self) -> str:
        """The name of the file that exists for as long as the attempt runs."""
        return f".{self.path.replace('/', '-')}.lock"


def _step_folder(step: int, generation: int) -> str:
    return f"step-{step:010}.{generation}" if generation else f"step-{step:010}"


# The names of each attempt's files, with the attempts in order.
Attempts = dict[Attempt, list[str]]


def complete(attempts: Attempts) -> list[Attempt]:
    """Return the attempts that have a manifest."""
    return [attempt for attempt, names in attempts.items() if manifest.NAME in names]


class Catalogue:
    """One listing of a checkpoint's folder. Files that are not ours are left alone."""

    def __init__(self, files: Files, folder: Url) -> None:
        self.files, self.folder = files, folder
        try:
            self.names = files.children(folder)
        except NotFoundError as error:
            # A program takes a NotFoundError to mean that it should start afresh.
            raise FailedPreconditionError(str(error)) from None
        names = f"/{'/'.join(self.names)}/"
        self.locked = [Attempt.parse(*fields) for fields in _LOCKS.findall(names)]
        self._rewinds = [(int(number), int(to)) for number, to in _REWINDS.findall(names)]
        self._generation = max((number for number, _ in self._rewinds), default=0)
        self._generations: dict[int, list[int]] = {}
        for digits, suffix in _STEPS.findall(names):
            step, generation = int(digits), int(suffix) if suffix else 0
            if generation > self._generation:
                self._generation = generation
            if not self._rewinds or self._is_shown(step, generation):
                self._generations.setdefault(step, []).append(generation)
        # From the highest down. Some may have no complete attempt.
        self.candidates = sorted(self._generations, reverse=True)

    def steps(self) -> list[int]:
        """Return the complete steps, in order. It lists every file."""
        attempts = complete(_attempts(self.files.find(self.folder)))
        shown = {each.step for each in attempts if self._is_shown(each.step, each.generation)}
        return sorted(shown)

    def attempts(self, step: int) -> Attempts:
        """List a step's attempts as they are now."""
        folders = (_step_folder(step, each) for each in self._generations.get(step, ()))
        return _attempts(path for name in folders for path in self._find(name))

    def contents(self, attempt: Attempt) -> list[str]:
        """List an attempt's files as they are now."""
        return _attempts(self._find(attempt.path)).get(attempt, [])

    def last_complete(self, step: int) -> Attempt | None:
        """Return a step's last complete attempt, if it has one."""
        # A listing is no snapshot: it can miss both a new attempt and the one that it replaces.
        earlier = None
        while not complete(attempts := self.attempts(step)) and attempts != earlier:
            earlier = attempts
        return max(complete(attempts), default=None)

    def highest(self) -> Attempt | None:
        """Return the last complete attempt of the highest step that has one."""
        return next(filter(None, map(self.last_complete, self.candidates)), None)

    def new_attempt(self, step: int) -> Attempt:
        """Name an attempt that will take the place of any before it."""
        generation = self._generation + self.names.get(_step_folder(step, self._generation), False)
        number = max((attempt.number for attempt in self.attempts(step)), default=0) + 1
        if generation not in (generations := self._generations.setdefault(step, [])):
            generations.append(generation)
        return Attempt(step, generation, number, int(time.time()), secrets.token_hex(4))

    def rewind(self, step: int) -> None:
        """Hide the steps above `step`."""
        if any(later > step for later in self.candidates):
            self.files.write(self.folder.child(f"rewind-{self._generation + 1:06}-to-{step}"), [])

    def remove(self, attempt: Attempt) -> None:
        """Remove an attempt, manifest first, so that a partial one never looks complete."""
        # One that is behind a symbolic link belongs to another run.
        if not self.names.get(attempt.step_folder):
            names = sorted(self.contents(attempt), key=lambda name: name != manifest.NAME)
            # Removing any local name also removes the folder, if that is empty.
            names = names or ([] if self.folder.scheme else [manifest.NAME])
            self.files.remove(self.folder, [f"{attempt.path}/{name}" for name in names])

    def unlink(self, step: int) -> None:
        """Remove a step's symbolic links. A plugin might follow them, so remote ones stay."""
        folders = (_step_folder(step, each) for each in self._generations[step])
        if not self.folder.scheme:
            self.files.remove(self.folder, filter(self.names.get, folders))

    def _is_shown(self, step: int, generation: int) -> bool:
        return all(step <= to or generation >= number for number, to in self._rewinds)

    def _find(self, name: str) -> list[str]:
        try:
            return [f"{name}/{path}" for path in self.files.find(self.folder.child(name))]
        except NotFoundError as error:
            raise FailedPreconditionError(str(error)) from None


def _attempts(paths: Iterable[str]) -> Attempts:
    attempts: Attempts = {}
    for match in filter(None, map(_FILE.fullmatch, paths)):
        *fields, name = match.groups()
        attempts.setdefault(Attempt.parse(*fields), []).append(name)
    return dict(sorted(attempts.items()))
