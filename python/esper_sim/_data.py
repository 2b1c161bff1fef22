"""Arrays and data frames as the files that the engine reads."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol, TypeGuard

import numpy as np
from numpy.typing import NDArray


class Frame(Protocol):
    """A data frame of pandas or Polars."""

    @property
    def columns(self) -> Iterable[Any]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, column: Any, /) -> Any: ...  # noqa: ANN401


def is_frame(data: object) -> TypeGuard[Frame]:
    return hasattr(data, "columns")


def columns_of(frame: Frame) -> dict[str, list[Any]]:
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise ValueError(f"X: two columns are named `{max(names, key=names.count)}`; rename one")
    return {str(name): frame[name].to_list() for name in frame.columns}


def categorical_columns(frame: Frame) -> list[str]:
    return [str(name) for name in frame.columns if str(frame[name].dtype).lower().startswith(("categor", "enum"))]


def unused_name(name: str, taken: Iterable[str]) -> str:
    """Columns match in any letter case."""
    folded = {other.strip().lower() for other in taken}
    while name in folded:
        name += "_"
    return name


def _cell(value: object) -> object:
    """A duration counts in days. A float with three decimals gets a fourth, or they could pass for thousands."""
    value = value / timedelta(days=1) if isinstance(value, timedelta) else value
    return f"{value}0" if isinstance(value, float) and str(value)[-4:-3] == "." and "e" not in str(value) else value


def write_table(file: Path, columns: dict[str, list[Any]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        # Quotes keep another delimiter in a cell from passing for the file's.
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        writer.writerows(zip(*(map(_cell, column) for column in columns.values()), strict=True))


def as_numbers(data: object) -> NDArray[Any]:
    """Bytes stay bytes, which in an image are pixels. Rows keep all their digits."""
    try:
        array = np.asarray(data.toarray() if hasattr(data, "toarray") else data)
        if array.dtype.kind not in "buifO":
            raise ValueError(f"it holds {array.dtype}")
        if array.dtype in (np.uint8, np.float32):
            return array
        return array.astype(np.float64 if array.ndim == 2 else np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X must be an array of numbers, or else a data frame or a path: {error}") from None


@contextmanager
def called_x(file: Path) -> Iterator[Callable[[str], str]]:
    """Gives messages and errors the caller's word for a `file` that we wrote."""

    def reword(text: str) -> str:
        text = text.replace(f"{file}: x.npy", "X").replace(f"{file}: y.npy", "y").replace("but y.npy has", "but y has")
        return text.replace(str(file), "X")

    try:
        yield reword
    except ValueError as error:
        raise ValueError(reword(str(error))) from None
