"""A trained classifier, which is a folder that `esper-sim predict` reads too."""

import json
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from _esper_sim import native
from esper_sim import _labels
from esper_sim._data import Frame, as_numbers, called_x, columns_of, is_frame, unused_name, write_table
from esper_sim._flags import StrPath, flags
from esper_sim._notes import listener
from esper_sim._scratch import new_folder, scratch_folder

Examples = ArrayLike | Frame | StrPath | Sequence[StrPath]

# Each class's label as Python had it.
LABELS = "python-labels.json"
LABELS_FORMAT = 1
SUMMARY = "summary.json"


def write_labels(folder: Path, given: list[_labels.Label]) -> None:
    names, _ = native.describe(folder)
    labels = dict(zip(names, _labels.among(given, names), strict=True))
    (folder / LABELS).write_text(json.dumps({"format": LABELS_FORMAT, "labels": labels}))


def _read_labels(folder: Path, names: list[str]) -> list[_labels.Label]:
    file = folder / LABELS
    if not file.exists():
        return _labels.of_names(names)
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] == LABELS_FORMAT:
            return [stored["labels"][name] for name in names]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{file}: damaged, or of another network ({error!r})") from None
    raise ValueError(f"{file}: format {stored['format']} is unknown; this esper-sim reads format {LABELS_FORMAT}")


def files_of(folder: Path) -> dict[str, bytes]:
    """The model alone and its figures, without any example, picture or path."""
    files = dict(native.model_files(folder))
    if (folder / SUMMARY).exists():
        summary = json.loads((folder / SUMMARY).read_bytes())
        summary.pop("policy", None)
        files[SUMMARY] = json.dumps(summary, indent=2).encode()
    return files


def restore(files: dict[str, bytes], threads: int | None) -> "Model":
    """A model in a temporary folder, which goes when it does."""
    folder, remove = new_folder()
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    model = Model(folder, threads)
    weakref.finalize(model, remove)
    return model


def write_new_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, contents in files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != contents:
            raise ValueError(f"{folder} holds another {name}; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in files.items():
        if not (folder / name).exists():
            (folder / name).write_bytes(contents)


class Model:
    """A classifier from `fit` or `load`. It can be pickled.

    Attributes:
        classes_: The labels, sorted as `numpy.unique` has them. `predict_proba`'s columns are in that order.
        folder: Where its `model.onnx` and `report.html` are. Without `fit`'s `out` it is temporary.
    """

    def __init__(self, folder: StrPath, threads: int | None = None) -> None:
        self.folder: Path = Path(folder).absolute()
        self._threads = threads
        names, self._columns = native.describe(self.folder)
        labels = _read_labels(self.folder, names)
        is_mixed = len({isinstance(label, str) for label in labels}) > 1
        self._order = sorted(range(len(labels)), key=lambda at: (isinstance(labels[at], str), labels[at]))
        self.classes_: NDArray[Any] = np.array([labels[at] for at in self._order], dtype=object if is_mixed else None)

    @property
    def summary(self) -> dict[str, Any]:
        """Its `summary.json`, with `test_accuracy` in points, `parameters`, `multiply_adds` and `activations`."""
        if not (self.folder / SUMMARY).exists():
            raise ValueError(f"{self.folder} holds the model alone; its run has the summary")
        summary: dict[str, Any] = json.loads((self.folder / SUMMARY).read_bytes())
        return summary

    def predict(self, X: Examples) -> NDArray[Any]:
        """The likeliest label for each example. See `predict_proba`."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X: Examples) -> NDArray[np.float32]:
        """Each example's probability of each of `classes_`.

        Args:
            X: An array or a data frame like that which it learnt from, a path, or a list of images' paths.
                A data frame's columns match by name.
        """
        paths = [X] if isinstance(X, str | os.PathLike) else X
        if isinstance(paths, list | tuple) and paths and all(isinstance(path, str | os.PathLike) for path in paths):
            probabilities = native.predict(flags(threads=self._threads), self.folder, paths, listener())
        else:
            with scratch_folder() as scratch:
                file = self._store(X, scratch)
                with called_x(file) as reword:
                    hear = listener(reword=reword)
                    probabilities = native.predict(flags(threads=self._threads), self.folder, [file], hear)
        probabilities = probabilities.reshape(-1, len(self.classes_))[:, self._order]
        if self._columns and is_frame(X) and len(probabilities) < len(X):
            raise ValueError("X: one of its last rows holds totals, and is no example; drop it")
        return probabilities

    def save(self, folder: StrPath) -> None:
        """Writes the model alone to `folder`, for `load` or `esper-sim predict`. It replaces no file.

        Like a pickle, it holds the names of the classes, columns and categories, and no example.
        """
        files = files_of(self.folder)
        if Path(folder).resolve() != self.folder.resolve():
            write_new_files(Path(folder), files)

    def _store(self, examples: object, scratch: Path) -> Path:
        if is_frame(examples) and not self._columns and self._takes_images():
            write_table(scratch / "data.csv", columns_of(examples))
            return scratch / "data.csv"
        if not self._columns:
            np.savez(scratch / "data.npz", x=as_numbers(examples))
            return scratch / "data.npz"
        if not is_frame(examples):
            raise ValueError(f"this model learnt from a table; give a data frame with {', '.join(self._columns[:20])}")
        columns = columns_of(examples)
        # A row of nothing but blanks would be passed over.
        numbers = list(range(len(examples)))
        write_table(scratch / "data.csv", columns | {unused_name("row", [*columns, *self._columns]): numbers})
        return scratch / "data.csv"

    def _takes_images(self) -> bool:
        return bool(json.loads((self.folder / "architecture.json").read_bytes()).get("form") == "pixels")

    def __reduce__(self) -> tuple[object, ...]:
        return restore, (files_of(self.folder), self._threads)

    def __repr__(self) -> str:
        return f"<esper_sim.Model of {len(self.classes_)} classes in {self.folder}>"


def load(folder: StrPath, *, threads: int | None = None) -> Model:
    """The model in a folder that `Model.save` wrote, or the command's `fit`, `grow` or `export`."""
    return Model(folder, threads)
