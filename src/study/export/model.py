"""The network that esper-sim grew, as a PyTorch module that can be trained further.

    from model import GrownNetwork
    network = GrownNetwork().eval()     # reads the files beside this one
    logits = network(images)            # float32 [batch, channels, height, width] in [0, 1], or uint8
    names = [network.classes[index] for index in logits.argmax(1)]

A transformer takes int64 bytes, [batch, length] up to its context, and gives [batch, length, 256].

Needs torch and safetensors.
"""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

FORMAT = 1
Layer = dict[str, Any]


def _sequence(x: Tensor) -> Tensor:
    """Turn a row of pixels, as layers pass tokens on, into [batch, length, channels]."""
    return x.squeeze(2).transpose(1, 2)


def _row(x: Tensor) -> Tensor:
    return x.transpose(1, 2).unsqueeze(2)


def _attend(x: Tensor, heads: int, window: int) -> Tensor:
    query, key, value = x.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    seen = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).tril().triu(1 - window)
    return functional.scaled_dot_product_attention(query, key, value, seen).transpose(1, 2).flatten(2)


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

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits."""
        if self.plan["tokens"]:
            x = x.long()
        else:
            if not x.is_floating_point() and x.dtype != torch.uint8:
                message = f"images must be floats in [0, 1] or uint8, not {x.dtype}"
                raise TypeError(message)
            x = (x / 255 if x.dtype == torch.uint8 else x).to(next(self.parameters()).dtype)
            mean, deviation = (x.new_tensor(self.plan[key]).view(-1, 1, 1) for key in ("mean", "deviation"))
            x = (x - mean) / deviation
        seeds = {seed["slot"]: seed for seed in self.plan["seeds"]}
        for index, layers in enumerate(self.plan["segments"]):
            x = self._run(layers, x)
            if index in seeds:
                x = x + seeds[index]["alpha"] * self._run(seeds[index]["layers"], x)
        return _sequence(x) if self.plan["tokens"] else x.flatten(1)

    def _run(self, layers: list[Layer], x: Tensor) -> Tensor:
        values = [x]
        for layer in layers:
            values.append(self._layer(layer, values))
        return values[-1]

    def _layer(self, layer: Layer, values: list[Tensor]) -> Tensor:
        x = values[layer["input"]]

        def tensor(field: str) -> Tensor:
            return self.get_parameter(layer[field])

        def pool(x: Tensor) -> Tensor:
            return functional.max_pool2d(x, 2, ceil_mode=True)

        def batch_norm_relu() -> Tensor:
            name = layer["scale"].removesuffix("weight")
            mean, variance = (self.get_buffer(f"{name}running_{what}") for what in ("mean", "var"))
            momentum = self.plan["norm_momentum"]
            y = functional.batch_norm(x, mean, variance, tensor("scale"), tensor("shift"), self.training, momentum)
            return pool(y.relu()) if layer["pool"] else y.relu()

        def group_norm() -> Tensor:
            y = functional.group_norm(x, 1, tensor("scale"), tensor("shift"))
            return y.relu() if layer["relu"] else y

        def layer_norm() -> Tensor:
            return _row(functional.layer_norm(_sequence(x), x.shape[1:2], tensor("scale"), tensor("shift")))

        return {
            "conv": lambda: functional.conv2d(x, tensor("weight"), padding="same"),
            "depthwise": lambda: functional.conv2d(x, tensor("weight"), padding=1, groups=x.shape[1]),
            "bias": lambda: x + tensor("bias").view(-1, 1, 1),
            "batch_norm_relu": batch_norm_relu,
            "group_norm": group_norm,
            "layer_norm": layer_norm,
            "embed": lambda: _row(functional.embedding(x, tensor("table")) + tensor("positions")[: x.shape[1]]),
            "attend": lambda: _row(_attend(_sequence(x), layer["heads"], layer["window"])),
            "gelu": lambda: functional.gelu(x),
            "max_pool": lambda: pool(x),
            "mean": lambda: x.mean((2, 3), keepdim=True),
            "relu": x.relu,
            "sigmoid": x.sigmoid,
            "tanh": x.tanh,
            "offset": lambda: x + layer["by"],
            "tanh_scale": lambda: x * tensor("scale").tanh(),
            "mul": lambda: x * values[layer["other"]],
            "add": lambda: x + values[layer["other"]],
            "sub": lambda: x - values[layer["other"]],
        }[layer["layer"]]()
