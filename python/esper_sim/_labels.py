"""The engine names each class with text. This finds the user's own label for it."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from _esper_sim import native

Label = str | int | float | bool


def _plain(label: object) -> Label:
    label = label.item() if isinstance(label, np.generic) else label
    return label.decode() if isinstance(label, bytes) else label if isinstance(label, Label) else str(label)


def _value(label: Label) -> Label:
    """What a table's reader takes it for."""
    text = str(label).strip()
    if text in ("True", "False"):
        return text == "True"
    try:
        number = float(text)
    except ValueError:
        return text
    return text if not math.isfinite(number) else int(number) if number.is_integer() else number


def distinct(labels: Iterable[object]) -> list[Label]:
    return [_plain(label) for label in dict.fromkeys(labels)]


def as_array(labels: object) -> NDArray[Any]:
    """Whole numbers, one-hot rows, or names."""
    array = np.asarray(labels)
    if array.dtype.kind in "iuf" or (array.dtype.kind == "b" and array.ndim == 2 and array.shape[1] > 1):
        return array
    # Among strings, NumPy would make a NaN one too.
    plain = np.asarray(labels, dtype=object).ravel().tolist()
    for index, label in enumerate(plain):
        if not isinstance(label, str | bytes) and str(label).lower() in ("none", *native.BLANKS):
            raise ValueError(f"y: example {index} has no label")
    are_numbers = array.dtype.kind == "O" and all(type(label) in (int, float) for label in plain)
    return np.array(plain if are_numbers else [str(_plain(label)) for label in plain]).reshape(array.shape)


def of_names(names: list[str]) -> list[Label]:
    """Numbers or truth values if all are, none is a code such as 007, and no two are then one."""
    values = [_value(name) for name in names]
    kinds = {type(value) for value in values}
    is_typed = (kinds == {bool} or kinds <= {int, float}) and len(set(values)) == len(names)
    return values if is_typed and not any(re.match(r"0\d", name) for name in names) else list(names)


def among(given: list[Label], names: list[str]) -> list[Label]:
    """The label among those `given` for each of the engine's `names`."""
    by_text, by_value = {str(label): label for label in given}, {_value(label): label for label in given}
    read = zip(names, of_names(names), strict=True)
    return [by_text.get(name, by_value.get(_value(name), otherwise)) for name, otherwise in read]
