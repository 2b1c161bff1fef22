"""The network that esper-sim grew, as a PyTorch module that can be trained further.

    from model import GrownNetwork
    network = GrownNetwork().eval()     # reads the files beside this one
    logits = network(images)            # float32 [batch, channels, height, width] in [0, 1], or uint8
    names = [network.classes[index] for index in logits.argmax(1)]

A network for series takes float32 [batch, channels, time], in the units that it learnt from.
A transformer takes int64 bytes, [batch, length] up to its context, and gives [batch, length, 256].
A table's network takes `network.encode(rows)`, where each row maps column names to cells.

Needs torch and safetensors.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

FORMAT = 2
Layer = dict[str, Any]
Column = dict[str, Any]


def _number(text: str, column: Column) -> float:
    decimal = column["decimal"] or "."
    bare = re.sub(r"[\s'$€£¥₹%]", "", text.removesuffix(column["unit"] or "")).replace("\u2212", "-")
    groups = "." if decimal == "," else ","
    if groups in bare and not re.fullmatch(
        rf"\W*[1-9]\d*([{groups}]\d\d\d?)*[{groups}]\d\d\d([{decimal}]\d*)?\W*", bare
    ):
        decimal, groups = groups, decimal
    bare = bare.replace(groups, "").replace(decimal, ".")
    number = -float(bare.strip("()-")) if bare.endswith((")", "-")) else float(bare)
    return number / 100 if "%" in text else number


def _days(text: str, column: Column) -> float:
    """Days since 1970. It takes ISO's spelling, and day and month in the order of the training file."""
    if local := re.fullmatch(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})(.*)", text):
        if column["day_first"] is None:
            raise ValueError(text)
        day, month = local.group(1, 2) if column["day_first"] else local.group(2, 1)
        text = f"{local[3]}-{month:0>2}-{day:0>2}{local[4]}"
    moment = datetime.fromisoformat(f"1970-01-01 {text}" if text[2:3] == ":" else text.replace("Z", "+00:00"))
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() / 86_400


def _features(cells: Tensor, column: Column) -> list[Tensor]:
    """What the network gets of a column's cells, which are [rows, 1]."""
    x = cells.where(cells.isfinite(), column["fill"])
    features = [x] if column["curves"] is None and column["categories"] is None else []
    for curve in column["curves"] or []:
        across, up = x.new_tensor(curve).T
        features.append(up[0] + (((x - across[:-1]) / across.diff()).clamp(0, 1) * up.diff()).sum(1, keepdim=True))
    for period in column["cycles"]:
        features += [wave(math.tau * x.fmod(period) / period) for wave in (torch.sin, torch.cos)]
    features.append(x == x.new_tensor(range(len(column["categories"] or []))))
    return [*features, ~cells.isfinite()] if column["flags_blanks"] else features


def _sequence(x: Tensor) -> Tensor:
    """Turn a row of pixels, as layers pass tokens on, into [batch, length, channels]."""
    return x.squeeze(2).transpose(1, 2)


def _row(x: Tensor) -> Tensor:
    return x.transpose(1, 2).unsqueeze(2)


def _attend(x: Tensor, heads: int, window: int) -> Tensor:
    query, key, value = x.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    seen = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).tril().triu(1 - window)
    return functional.scaled_dot_product_attention(query, key, value, seen).transpose(1, 2).flatten(2)


def _padded(x: Tensor, window: Layer, value: float = 0.0) -> Tensor:
    (top, left), (bottom, right) = window["before"], window["after"]
    return functional.pad(x, (left, right, top, bottom), value=value)


def _conv(x: Tensor, weight: Tensor, window: Layer) -> Tensor:
    padding, (down, across), groups = window["before"], window["stride"], x.shape[1] // weight.shape[1]
    if padding != window["after"]:
        x, padding = _padded(x, window), [0, 0]
    # PyTorch 2.11 can return garbage for a single column that a stride leaves of one channel.
    if x.shape[3] + 2 * padding[1] - weight.shape[3] < across:
        return functional.conv2d(x, weight, None, (down, 1), padding, 1, groups)[..., :1]
    return functional.conv2d(x, weight, None, (down, across), padding, 1, groups)


def _max_pool(x: Tensor, window: Layer) -> Tensor:
    return functional.max_pool2d(_padded(x, window, -math.inf), window["kernel"], window["stride"])


def _average_pool(x: Tensor, window: Layer, count_padding: bool) -> Tensor:
    def pool(x: Tensor) -> Tensor:
        return functional.avg_pool2d(_padded(x, window), window["kernel"], window["stride"])

    return pool(x) if count_padding else pool(x) / pool(torch.ones_like(x[:1, :1]))


class GrownNetwork(nn.Module):
    """A host's segments, with a seed `h + alpha * seed(h)` after some of them."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        super().__init__()
        self.plan = json.loads((Path(folder) / "architecture.json").read_text(encoding="utf-8"))
        if self.plan["format"] != FORMAT:
            message = f"architecture.json has format {self.plan['format']}; this reads {FORMAT}"
            raise ValueError(message)
        self.classes: list[str] = self.plan["classes"]
        # Nested modules, so that state_dict() has the keys of model.safetensors.
        for name, values in load_file(Path(folder) / "model.safetensors").items():
            *path, leaf = name.split(".")
            owner: nn.Module = self
            for step in path:
                if not hasattr(owner, step):
                    owner.add_module(step, nn.Module())
                owner = owner.get_submodule(step)
            if leaf.startswith("running_"):
                owner.register_buffer(leaf, values)
            else:
                owner.register_parameter(leaf, nn.Parameter(values))

    def extra_repr(self) -> str:
        return "\n".join(f"{seed['blueprint']} in {seed['slot_name']}" for seed in self.plan["seeds"])

    def encode(self, rows: Iterable[Mapping[str, Any]]) -> Tensor:
        """Turn a table's rows into [rows, columns]: numbers, days, indices of categories, and NaN for blanks."""
        columns = self.plan["columns"]
        values = [[self._value(row[column["name"]], column) for column in columns] for row in rows]
        needs_float64 = any(column["needs_float64"] for column in columns)
        return torch.tensor(values, dtype=torch.float64 if needs_float64 else torch.float32)

    def _value(self, cell: object, column: Column) -> float:
        def plain(text: str) -> str:
            return re.sub(r"(?<=\d)[.,]00?$|^0+(?=\d+$)", "", " ".join(text.lower().split()))

        def truth(text: str) -> int | None:
            return next((value for value, words in enumerate(self.plan["truths"]) if plain(text) in words), None)

        text, categories = str("" if cell is None else cell).strip(), column["categories"]
        is_blank = text.lower() in self.plan["blanks"] or text in column["blanks"]
        if categories is not None:
            if text in categories:
                return categories.index(text)
            for key in [plain, truth] if {0, 1} <= set(map(truth, categories)) else [plain]:
                alike = [index for index, name in enumerate(categories) if key(name) == key(text)]
                if len(alike) == 1 and key(text) is not None:
                    return alike[0]
            return math.nan if is_blank else -1
        if is_blank or text.lower() in self.plan["blank_numbers"]:
            return math.nan
        if column["type"] == "truth" and (value := truth(text)) is not None:
            return value
        try:
            if column["type"] == "time":
                return _days(text, column)
            return float(cell) if isinstance(cell, Real) else _number(text, column)
        except ValueError:
            message = f"the column {column['name']!r} holds {text!r}; give a number, or a date as 2024-12-31"
            raise ValueError(message) from None

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits."""
        x = x.long() if self.plan["tokens"] else self._standardised(x)
        seeds = {seed["slot"]: seed for seed in self.plan["seeds"]}
        earlier: list[list[Tensor]] = []
        for index, layers in enumerate(self.plan["segments"]):
            earlier.append(self._run(layers, x, earlier))
            x = earlier[-1][-1]
            if index in seeds:
                x = x + seeds[index]["alpha"] * self._run(seeds[index]["layers"], x, [])[-1]
        if calibration := self.plan["calibration"]:
            x = calibration["scale"] * x + x.new_tensor(calibration["offsets"]).view(-1, 1, 1)
        return _sequence(x) if self.plan["tokens"] else x.flatten(1)

    def _standardised(self, x: Tensor) -> Tensor:
        if self.plan["form"] == "pixels" and not x.is_floating_point():
            if x.dtype != torch.uint8:
                message = f"images must be floats in [0, 1] or uint8, not {x.dtype}"
                raise TypeError(message)
            x = x / 255
        dtype, columns = next(self.parameters()).dtype, self.plan["columns"] + self.plan["features"]
        if columns:
            pairs = zip((x if x.dtype == torch.float64 else x.to(dtype)).split(1, 1), columns, strict=True)
            x = torch.cat([feature.to(dtype) for cells, column in pairs for feature in _features(cells, column)], 1)
        x = x.to(dtype).unsqueeze(2) if self.plan["form"] == "series" else x.to(dtype)
        mean, deviation = (x.new_tensor(self.plan[key]).view(-1, 1, 1) for key in ("mean", "deviation"))
        return ((x[:, :, None, None] if self.plan["form"] == "features" else x) - mean) / deviation

    def _run(self, layers: list[Layer], x: Tensor, earlier: list[list[Tensor]]) -> list[Tensor]:
        """Return a segment's input and its layers' outputs. A layer may read those of `earlier` segments."""
        values = [x]
        for layer in layers:
            read = (layer[key] for key in ("input", "other") if key in layer)
            inputs = [values[at] if isinstance(at, int) else earlier[at[0]][at[1]] for at in read]
            values.append(self._layer(layer, inputs[0], inputs[-1]))
        return values

    def _layer(self, layer: Layer, x: Tensor, other: Tensor) -> Tensor:
        def tensor(field: str) -> Tensor:
            return self.get_parameter(layer[field])

        def fixed(field: str) -> Tensor:
            values = x.new_tensor(layer[field])
            return values.view(-1, 1, 1) if len(values) <= x.shape[1] else values.view(*x.shape[2:], -1).movedim(2, 0)

        def conv() -> Tensor:
            return _conv(x, tensor("weight"), layer["window"])

        def batch_norm() -> Tensor:
            name = layer["scale"].removesuffix("weight")
            running = (self.get_buffer(f"{name}running_{what}") for what in ("mean", "var"))
            settings = self.training, self.plan["norm_momentum"], layer["epsilon"]
            return functional.batch_norm(x, *running, tensor("scale"), tensor("shift"), *settings)

        def batch_norm_relu() -> Tensor:
            y = batch_norm().relu()
            return functional.max_pool2d(y, 2, ceil_mode=True) if layer["pool"] else y

        def group_norm() -> Tensor:
            # With four axes, PyTorch 2.11's backward pass can crash if x needs no gradient.
            settings = layer["groups"], tensor("scale"), tensor("shift"), layer["epsilon"]
            y = torch.group_norm(x.flatten(2), *settings).view(x.shape)
            return y.relu() if layer["relu"] else y

        def layer_norm() -> Tensor:
            settings = tensor("scale"), tensor("shift"), layer["epsilon"]
            return functional.layer_norm(x.movedim(1, 3), x.shape[1:2], *settings).movedim(3, 1)

        def faded_norm() -> Tensor:
            def mean(values: Tensor, weights: Tensor) -> Tensor:
                axes = (2, 3, 4) if layer["groups"] else (2,)
                return (values * weights).sum(axes, keepdim=True) / weights.expand_as(values).sum(axes, keepdim=True)

            grouped = x.unflatten(1, (layer["groups"] or 1, -1))
            alphas = x.new_tensor(layer["alphas"]).view(*grouped.shape[1:3], 1, 1)
            centred = grouped - mean(grouped, alphas)
            y = centred * (mean(centred.square(), alphas.square()) + layer["epsilon"]).rsqrt()
            return y.flatten(1, 2) * tensor("scale").view(-1, 1, 1) + tensor("shift").view(-1, 1, 1)

        return {
            "conv": conv,
            "depthwise": conv,
            "bias": lambda: x + tensor("bias").view(-1, 1, 1),
            "batch_norm": batch_norm,
            "batch_norm_relu": batch_norm_relu,
            "group_norm": group_norm,
            "layer_norm": layer_norm,
            "faded_norm": faded_norm,
            "relu": x.relu,
            "leaky_relu": lambda: functional.leaky_relu(x, layer["slope"]),
            "clip": lambda: x.clamp(layer["low"], layer["high"]),
            "gelu": lambda: functional.gelu(x),
            "sigmoid": x.sigmoid,
            "tanh": x.tanh,
            "max_pool": lambda: _max_pool(x, layer["window"]),
            "avg_pool": lambda: _average_pool(x, layer["window"], layer["count_padding"]),
            "pad": lambda: _padded(x, layer),
            "mean": lambda: x.mean((2, 3), keepdim=True),
            "flatten": lambda: x.flatten(1)[:, :, None, None],
            "add": lambda: x + other,
            "sub": lambda: x - other,
            "mul": lambda: x * other,
            "concat": lambda: torch.cat([x, other], 1),
            "offset": lambda: x + layer["by"],
            "rescale": lambda: x * fixed("scale") + fixed("offset"),
            "tanh_scale": lambda: x * tensor("scale").tanh(),
            "dropout": lambda: functional.dropout(x, layer["rate"], self.training),
            "embed": lambda: _row(functional.embedding(x, tensor("table")) + tensor("positions")[: x.shape[1]]),
            "attend": lambda: _row(_attend(_sequence(x), layer["heads"], layer["window"])),
            "identity": lambda: x,
        }[layer["layer"]]()
