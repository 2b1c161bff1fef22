"""Temporary folders that only the process which made them removes. A forked child inherits its parent's finalisers."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def new_folder() -> tuple[Path, Callable[[], None]]:
    """The folder, and the function that removes it."""
    folder, owner = Path(tempfile.mkdtemp(prefix="esper-sim-")), os.getpid()

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return folder, remove


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder, remove = new_folder()
    try:
        yield folder
    finally:
        remove()
