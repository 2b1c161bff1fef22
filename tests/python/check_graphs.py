"""Hold each export under the given folder, and the figures in its expected.json, to PyTorch in float64.

Each figure's bound comes from its own graph. It is how far the float64 result moves when every weight, value and
gradient on the way is disturbed by a few dozen of float32's roundings.
"""

import json
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

NOISE = 32 * 2.0**-24
# A sum of n terms can be off by n / 2 roundings. One of this many is taken to be off by a quarter of that.
TERMS_PER_NOISE = 256
# A ReLU or a pool that rounding can tip is tipped by about every second disturbance.
DISTURBANCES = 16
MASK_MULTIPLIER = 0x045D9F3B

Json = dict[str, Any]
count = runpy.run_path(str(Path(__file__).parents[2] / "tools/onnx_count.py"))["count"]


def examples(values: list[float], architecture: Json) -> Tensor:
    height, width, channels = (architecture["input"][axis] for axis in ("height", "width", "channels"))
    if architecture["tokens"]:
        return torch.tensor(values).view(-1, width)
    images = torch.tensor(values).float().view(-1, height, width, channels).movedim(3, 1).contiguous()
    forms = {"pixels": images / 255, "float_pixels": images, "features": images.flatten(1), "series": images[:, :, 0]}
    return forms[architecture["form"]]


def dropped(x: Tensor, rate: float, key: int) -> Tensor:
    """Return `x` under the engine's mask, which is a hash of each value's place."""
    mixed = np.arange(x.numel(), dtype=np.uint32) + np.uint32(key)
    for _ in range(2):
        mixed = (mixed ^ mixed >> 16) * np.uint32(MASK_MULTIPLIER)
    kept = torch.tensor((mixed ^ mixed >> 16) >= int(float(np.float32(rate)) * (2**32 - 1)))
    return x * kept.view(x.movedim(1, 3).shape).movedim(3, 1) / (1 - rate)


def reference(loader: type, case: Json, noise: float) -> dict[str, Tensor]:
    """Return what the engine should find for the exported network, if its seeds have the roles of `case`."""

    growth: dict[str, float] = {}

    def disturbed(x: Tensor, times: float = 1) -> Tensor:
        return x * (1 + times * noise * torch.randn_like(x))

    def term(x: Tensor, times: float = 1) -> Tensor:
        x = disturbed(x, times)
        if x.requires_grad:
            x.register_hook(lambda gradient: disturbed(gradient, times))
        return x

    def normalised(layer: Json, x: Tensor, is_training: bool) -> Tensor:
        """A norm, term by term. Its mean is rounded too, so that is not quite what it takes from the values."""
        kind, name = layer["layer"], layer["scale"].removesuffix("weight")
        alphas = x.new_tensor(layer.get("alphas", [1])).view(-1, 1, 1).expand_as(x)
        if kind == "faded_norm":
            kind = "group_norm" if layer["groups"] else "layer_norm"
        values = x.reshape(len(x), layer["groups"], -1) if kind == "group_norm" else x
        alphas = alphas.reshape(values.shape)
        axes = {"group_norm": 2, "layer_norm": 1}.get(kind, (0, 2, 3))
        # A running sum of close values rounds the same way at each term, so its error grows with their number.
        mean = (values * alphas).mean(axes, keepdim=True) / alphas.mean(axes, keepdim=True)
        growth[name] = max(1, values.numel() / mean.numel() / TERMS_PER_NOISE)
        mean = term(mean, growth[name])
        # Every backward pass takes the deviations from that rounded mean to add up to 0.
        variance = (
            ((values - (mean if "alphas" in layer else mean.detach())) * alphas).square().mean(axes, keepdim=True)
        )
        variance = variance / alphas.square().mean(axes, keepdim=True)
        if kind.startswith("batch") and not is_training:
            mean, variance = (network.get_buffer(f"{name}running_{what}").view(-1, 1, 1) for what in ("mean", "var"))
        gain = term((variance + layer["epsilon"]).rsqrt())
        scale, shift = (network.get_parameter(layer[field]).view(-1, 1, 1) for field in ("scale", "shift"))
        y = term(term(values) * gain).view_as(x) * term(scale) + shift
        y = y - term(mean * gain).expand_as(values).reshape(x.shape) * term(scale)
        y = y.relu() if kind == "batch_norm_relu" or layer.get("relu") else y
        return torch.nn.functional.max_pool2d(y, 2, ceil_mode=True) if layer.get("pool") else y

    class Network(loader):
        def _layer(self, layer: Json, x: Tensor, other: Tensor) -> Tensor:
            if layer["layer"] == "dropout" and self.training:
                return dropped(x, layer["rate"], layer["key"])
            x = disturbed(x) if x.is_floating_point() else x
            y = super()._layer(layer, x, other)
            return term(normalised(layer, x, self.training) if noise and "norm" in layer["layer"] else y)

        def _run(self, layers: list[Json], x: Tensor, earlier: list) -> list[Tensor]:
            if not any(seed["layers"] is layers for seed in isolated):
                return super()._run(layers, x, earlier)
            # It adds nothing, learns as if it added all, and passes no gradient on.
            *values, output = super()._run(layers, x.detach(), earlier)
            return [*map(torch.zeros_like, values), output - output.detach()]

    network = Network().double()
    seeds = network.plan["seeds"]
    isolated = [seed for seed, role in zip(seeds, case["roles"], strict=True) if role == "Isolated"]
    for seed in isolated:
        seed["alpha"] = 1
    layers = [layer for part in network.plan["segments"] + [seed["layers"] for seed in seeds] for layer in part]
    for layer, key in zip([layer for layer in layers if layer["layer"] == "dropout"], case["masks"], strict=True):
        layer["key"] = key
    for weight in network.parameters():
        weight.data = disturbed(weight.data)

    logits = network.eval()(examples(case["inputs"], network.plan)).detach()
    before = {name: values.clone() for name, values in network.named_buffers()}
    outputs = network.train()(examples(case["batch"], network.plan))
    loss = cross_entropy(disturbed(outputs).flatten(0, -2), torch.tensor(case["batch_targets"]))
    loss.backward()
    frozen = tuple(
        f"seeds.{seed['slot']}." for seed, role in zip(seeds, case["roles"], strict=True) if role == "Frozen"
    )
    gradients = [
        disturbed(network.get_parameter(name).grad) * (not name.startswith(frozen)) for name in case["tensors"]
    ]
    statistics = [
        before[name]
        if name.startswith(frozen)
        else disturbed(network.get_buffer(name), growth.get(name.rpartition("running_")[0], 1))
        for name in case["statistics"]
    ]
    losses = [cross_entropy(logits.flatten(0, -2), torch.tensor(case["targets"])), loss.detach()]
    return {
        "logits": logits.flatten(),
        "losses": disturbed(torch.stack(losses)),
        "gradients": torch.cat([gradient.flatten() for gradient in gradients]),
        "statistics": torch.cat([torch.zeros(0), *statistics]),
    }


def gap(values: object, exact: Tensor) -> float:
    """Return the largest error, as a share of the largest value."""
    errors = torch.as_tensor(values).double().view_as(exact) - exact
    return float(errors.abs().max() / exact.abs().max()) if len(exact) else 0.0


def judge(folder: Path) -> Iterator[Json]:
    case = json.loads((folder / "expected.json").read_text())
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    counted = count(folder / "model.onnx")
    assert counted.items() <= case["size"].items(), f"{folder.name}: {counted} against {case['size']}"
    loader, found = runpy.run_path(str(folder / "model.py"))["GrownNetwork"], case["found"]
    if "Isolated" not in case["roles"]:
        plain, session = loader().eval(), onnxruntime.InferenceSession(folder / "model.onnx")
        inputs = examples(case["inputs"], plain.plan)
        found["onnxruntime"] = {"logits": session.run(None, {"input": inputs.numpy()})[0].ravel()}
        found["model.py"] = {"logits": plain(inputs).detach().flatten()}
    exact = reference(loader, case, 0.0)
    gaps = {(name, kind): gap(values, exact[kind]) for name, own in found.items() for kind, values in own.items()}
    bounds = dict.fromkeys(exact, 0.0)
    torch.manual_seed(0)
    # The bounds only grow, so the rest can be spared once they cover everything.
    for _ in range(DISTURBANCES):
        moved = reference(loader, case, NOISE)
        bounds = {kind: max(bound, gap(moved[kind], exact[kind])) for kind, bound in bounds.items()}
        if all(size <= bounds[kind] for (_, kind), size in gaps.items()):
            break
    for (name, kind), size in gaps.items():
        yield {"what": f"{folder.name}: {kind} of {name}", "kind": kind, "gap": size, "bound": bounds[kind]}


onnxruntime.set_default_logger_severity(3)
torch.set_num_threads(1)
print(json.dumps([verdict for folder in sorted(Path(sys.argv[1]).iterdir()) for verdict in judge(folder)]))
