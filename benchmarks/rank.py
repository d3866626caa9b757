"""What each rank runs: it joins a library, and calls the function that `launch` named.

MPICH's environment has only NumPy and mpi4py, so what runs there may import nothing else.
"""

import importlib
import json
import sys
from pathlib import Path

from benchmarks import libraries


def main(name: str, folder: Path) -> None:
    """Run the job in `folder`, and leave its result there."""
    module, function, arguments, overrides = json.loads((folder / "job.json").read_text())
    if overrides:
        _tune(overrides)
    library = libraries.join(name, folder)
    result = getattr(importlib.import_module(module), function)(library, *arguments)
    (folder / f"{library.rank}.json").write_text(json.dumps(result))
    library.compile_loop(library.statements["barrier"])([0])
    library.close()


def _tune(overrides: dict[str, int]) -> None:
    """A group reads the settings as it forms, so this comes before joining."""
    from ringleader.collective.algorithms import tuning

    if unknown := overrides.keys() - vars(tuning).keys():
        raise SystemExit(f"tuning.py has no {', '.join(sorted(unknown))}")
    vars(tuning).update(overrides)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
