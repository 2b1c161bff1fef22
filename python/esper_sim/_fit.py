"""From data in memory or on disk to a small classifier."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from _esper_sim import native
from esper_sim import _labels
from esper_sim._data import (
    Frame,
    as_numbers,
    called_x,
    categorical_columns,
    columns_of,
    is_frame,
    unused_name,
    write_table,
)
from esper_sim._flags import Overrides, StrPath, flags
from esper_sim._model import Model, restore, write_labels
from esper_sim._notes import listener
from esper_sim._scratch import scratch_folder


def fit(
    X: ArrayLike | Frame | StrPath,
    y: ArrayLike | str | None = None,
    *,
    label: str | None = None,
    group: str | None = None,
    groups: ArrayLike | None = None,
    start: StrPath | Model = "auto",
    max_parameters: int = 100_000,
    max_multiply_adds: int | None = None,
    max_activations: int | None = None,
    minutes: float = 5,
    seed: int | None = None,
    overrides: Overrides | None = None,
    out: StrPath | None = None,
    threads: int | None = None,
    verbose: bool = True,
) -> Model:
    """Finds and trains the best small classifier for some data, as `esper-sim fit` does.

    Args:
        X: An array of rows, series or images; a data frame; or the path of a table, an `.npz` or a folder of images.
            Some of it is held out to test on.
        y: Each example's class or, like `label`, the name of the column that holds it.
        label: The name of a table's or a data frame's column of classes.
        group: What names the groups that must each stay in one part, such as patients: a column, or a regular
            expression on images' names.
        groups: Or each example's group, for an array or a data frame.
        start: The command's `--from`: "auto", "scratch", a pretrained network's name, an ONNX file, an earlier run,
            or the model that an earlier `fit` returned.
        max_parameters: The most that the network may have.
        max_multiply_adds: The most that it may take on one example.
        max_activations: The most values that it may hold at once, for one example.
        minutes: How long to take.
        seed: The root of every random stream. A fit goes by the clock, so it does not repeat exactly.
        overrides: A scene's `data.*` and `engine.*` fields, such as `{"data.flip": False}`.
        out: A folder to work in, which also gets a copy of any data in memory. After a stop, the same call carries on.
        threads: By default every core.
        verbose: Whether to print what was read and how the race goes. If not, that is logged.

    Raises:
        ValueError: If the data or a setting is wrong.
        RuntimeError: If the machine fails us, as with a full disk.
    """
    began = time.monotonic()
    if isinstance(y, str) and label is None:
        y, label = None, y
    if y is not None and (isinstance(X, str | os.PathLike) or label is not None):
        raise ValueError("give y or label, not both, and no y with a path, which holds its own classes")
    if groups is not None and (isinstance(X, str | os.PathLike) or group is not None):
        raise ValueError("give group or groups, not both, and no groups with a path")
    settings = flags(overrides, group=group, max_parameters=max_parameters, minutes=minutes, seed=seed, threads=threads)
    settings += flags(max_multiply_adds=max_multiply_adds, max_activations=max_activations)
    settings += flags(None, **{"from": start.folder if isinstance(start, Model) else start})
    with scratch_folder() as scratch:
        folder = scratch / "run" if out is None else Path(out)

        def run(data: StrPath, reading: list[str], reword: Callable[[str], str] = str) -> None:
            spent, hear = timedelta(seconds=time.monotonic() - began), listener(verbose=verbose, reword=reword)
            native.fit([*reading, *settings, "--", os.fspath(data)], folder, spent, hear)

        if isinstance(X, str | os.PathLike):
            run(X, flags(label=label))
        else:
            stored = _as_table(X, y, label, groups, scratch) if is_frame(X) else _as_arrays(X, y, groups, scratch)
            with _moved(stored.file, folder) as file, called_x(file) as reword:
                run(file, stored.reading, reword)
            write_labels(folder, stored.labels)
        return restore(_run_files(folder), threads) if out is None else Model(folder, threads)


def _run_files(folder: Path) -> dict[str, bytes]:
    """All but the copy of the data."""
    kept = (file for file in folder.iterdir() if file.is_file() and not file.name.startswith((".", "data-")))
    return {file.name: file.read_bytes() for file in kept}


class _Stored(NamedTuple):
    """Data that was in memory: its file, the flags that read it, and its distinct labels."""

    file: Path
    reading: list[str]
    labels: list[_labels.Label]


def _one_each(values: object, name: str, rows: int) -> list[Any]:
    given = np.asarray(values, dtype=object)
    if given.shape not in [(rows,), (rows, 1)]:
        raise ValueError(f"{name} has the shape {given.shape}; it must have one value for each of X's {rows} rows")
    return list(given.ravel())


def _as_table(frame: Frame, y: object, label: str | None, groups: object, scratch: Path) -> _Stored:
    columns, group = columns_of(frame), None
    if label is None:
        if y is None:
            raise ValueError("give y, or say with label which column holds the classes")
        label = unused_name("class", columns)
        columns[label] = _one_each(y, "y", len(frame))
    if groups is not None:
        group = unused_name("group", columns)
        columns[group] = _one_each(groups, "groups", len(frame))
    labels = _labels.distinct(columns.get(str(label), []))
    write_table(scratch / "data.csv", columns)
    source: dict[str, Any] = {"categories": categorical_columns(frame)}
    if "NA" in labels:
        # In a frame a missing label is None or NaN, so this one is meant.
        source["spellings"] = [["NA"]]
    return _Stored(scratch / "data.csv", flags({"data": {"source": source}}, label=label, group=group), labels)


def _as_arrays(inputs: object, y: object, groups: object, scratch: Path) -> _Stored:
    if y is None:
        raise ValueError("an array has no named columns; give its classes as y")
    arrays: dict[str, Any] = {"x": as_numbers(inputs), "y": _labels.as_array(y)}
    if groups is not None:
        arrays["groups"] = np.array([str(group) for group in _one_each(groups, "groups", len(arrays["x"]))])
    np.savez(scratch / "data.npz", **arrays)
    given = np.asarray(y, dtype=object)
    is_one_hot = given.ndim == 2 and given.shape[1] > 1
    return _Stored(scratch / "data.npz", [], [] if is_one_hot else _labels.distinct(given.ravel()))


@contextmanager
def _moved(file: Path, folder: Path) -> Iterator[Path]:
    """`file` in `folder`, under a name that its contents decide. A fit that is refused leaves nothing behind."""
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    moved = folder.resolve() / f"data-{digest[:12]}{file.suffix}"
    had_folder, had_file = folder.exists(), moved.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.move(file, moved)
    except OSError as error:
        raise ValueError(f"cannot write {folder}: {error.strerror}") from None
    try:
        yield moved
    except ValueError:
        if not had_file:
            moved.unlink()
        if not had_folder and not any(folder.iterdir()):
            folder.rmdir()
        raise
