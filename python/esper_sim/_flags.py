"""Arguments as the command line's flags, which is how the engine takes them."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

StrPath = str | os.PathLike[str]
Overrides = Mapping[str, Any]


def flags(overrides: Overrides | None = None, **named: object) -> list[str]:
    """`--set` for each override, and `--name=value` for each of the `named` that is not None."""
    settings = [f"--set={key}={_as_text(key, value)}" for key, value in _dotted(overrides or {})]
    given = ((name, os.fspath(value) if isinstance(value, os.PathLike) else value) for name, value in named.items())
    return settings + [f"--{name.replace('_', '-')}={value}" for name, value in given if value is not None]


def _dotted(overrides: Overrides) -> Iterator[tuple[str, Any]]:
    """`{"training": {"lr": 1}}` is `training.lr`. A variant such as `{"Mlp": ...}`, or a variety, is one value."""
    if not isinstance(overrides, Mapping):
        raise ValueError(f"overrides must be a dict of a scene's keys, not {overrides!r}")
    for key, value in overrides.items():
        if isinstance(value, Mapping) and key != "variety" and all(str(name)[:1].islower() for name in value):
            yield from ((f"{key}.{name}", inner) for name, inner in _dotted(value))
        else:
            yield key, value


def _as_text(key: str, value: object) -> str:
    def plain(other: object) -> object:
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        if hasattr(other, "tolist"):
            return other.tolist()
        raise ValueError(f"--set {key}: a scene cannot hold {other!r}")

    is_name = key.endswith((".path", ".label", ".init_policy", ".group", ".teacher"))
    if isinstance(value, str) and (not is_name or value.startswith('"')):
        return value
    return "None" if value is None else json.dumps(value, default=plain, ensure_ascii=False)
