"""Export small models with both of PyTorch's exporters into the given folder: some to take, some to refuse."""

import json
import math
import os
import shutil
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

ROOT, CLASSES = Path(sys.argv[1]), 4


class Apply(nn.Module):
    """A function of the input and of some modules."""

    def __init__(self, function: Callable[..., Tensor], *modules: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.parts)


def head(channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))


def block(inputs: int, outputs: int, stride: int) -> nn.Module:
    first = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    branch = nn.Sequential(*first, nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs))
    shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
    return Apply(lambda x, branch, shortcut: (branch(x) + shortcut(x)).relu(), branch, shortcut)


def plain() -> nn.Module:
    first = nn.Conv2d(3, 5, (3, 2)), nn.ReLU(), nn.BatchNorm2d(5), nn.MaxPool2d(2, ceil_mode=True)
    second = nn.Conv2d(5, 6, 2, padding="same"), nn.LeakyReLU(0.1), nn.AvgPool2d(3, 2, 1), nn.Dropout()
    last = nn.Linear(54, 9), nn.Tanh(), nn.Linear(9, CLASSES), nn.LogSoftmax(1)
    return nn.Sequential(*first, *second, Apply(lambda x: x.view(x.size(0), -1)), *last)


def residual() -> nn.Module:
    stem = nn.Conv2d(3, 4, 5, 2, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(Apply(lambda x: (x - 0.4) / 0.3), *stem, block(4, 4, 1), block(4, 6, 2), head(6))


def mobile() -> nn.Module:
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 2, 1), nn.SiLU(), nn.Conv2d(2, 8, 1), nn.Hardsigmoid())
    first = nn.Conv2d(3, 8, 3, padding=1), nn.Hardswish(), nn.Conv2d(8, 8, 5, 2, 2, groups=8), nn.ReLU6()
    last = nn.Conv2d(8, 6, 1, groups=2), Apply(lambda x: x.mean((2, 3))), nn.Linear(6, CLASSES, bias=False)
    return nn.Sequential(*first, Apply(lambda x, gate: gate(x) * x, gate), *last)


def normed() -> nn.Module:
    by_pixel = nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 12), nn.GELU(), nn.Linear(12, 6))
    mixer = Apply(lambda x, layers: x + layers(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), by_pixel)
    last = nn.Conv2d(6, 6, 3), nn.InstanceNorm2d(6, affine=True), nn.Sigmoid(), head(6)
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.GroupNorm(3, 6), nn.GELU(), mixer, *last)


def unusual() -> nn.Module:
    def gelu(x: Tensor) -> Tensor:
        return 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))

    def tanh_gelu(x: Tensor) -> Tensor:
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    by_place = torch.randn(1, 5, 13, 15)
    first = nn.Conv2d(3, 5, 1, padding=1), Apply(lambda x: gelu(x + by_place)), nn.AvgPool2d(4, 2, 1, ceil_mode=True)
    second = Apply(lambda x: tanh_gelu(x.mean((2, 3), keepdim=True) + x)), nn.GELU("tanh"), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*first, *second, Apply(torch.squeeze), nn.Linear(5, CLASSES))


def dense() -> nn.Module:
    grown = Apply(
        lambda x, a, b: torch.cat([x, a(x), b(x).relu()], 1), nn.Conv2d(4, 3, 3, padding=1), nn.Conv2d(4, 2, 1)
    )
    return nn.Sequential(nn.Conv2d(3, 4, 3), grown, nn.BatchNorm2d(9), nn.ReLU(), nn.Conv2d(9, 5, 1), head(5))


def channels_last() -> nn.Module:
    """The nodes that Keras's exports have."""
    first = Apply(lambda x: (2 * x - 1).permute(0, 3, 1, 2)), nn.Conv2d(3, 4, 3, 2)
    last = Apply(lambda x: x.permute(0, 2, 3, 1).flatten(1)), nn.BatchNorm1d(120), nn.Linear(120, CLASSES)
    return nn.Sequential(*first, nn.ReLU(), *last)


def series() -> nn.Module:
    gate = nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Conv1d(6, 6, 1), nn.Sigmoid())
    first = nn.Conv1d(3, 6, 5, 2, 2), nn.BatchNorm1d(6), nn.ReLU(), nn.MaxPool1d(2, ceil_mode=True)
    second = nn.Conv1d(6, 6, 4, padding="same", groups=6), Apply(lambda x, gate: torch.cat([x, gate(x) * x], 1), gate)
    last = nn.AvgPool1d(3, 2, 1), nn.GroupNorm(2, 12), Apply(lambda x: x.mean(2)), nn.Linear(12, CLASSES)
    return nn.Sequential(*first, *second, *last)


def series_time_first() -> nn.Module:
    """It convolves as Keras does, over an image of one row."""
    first = Apply(lambda x: x.unsqueeze(1).permute(0, 3, 1, 2)), nn.Conv2d(3, 4, (1, 3)), nn.ReLU()
    last = Apply(lambda x: x.squeeze(2).transpose(1, 2)), nn.Linear(4, 2), nn.Flatten(), nn.Linear(2 * 38, CLASSES)
    return nn.Sequential(*first, *last)


def mlp() -> nn.Module:
    first = nn.Linear(7, 12), nn.ReLU(), nn.BatchNorm1d(12), nn.Linear(12, 8), nn.LayerNorm(8), nn.GELU()
    return nn.Sequential(*first, nn.Linear(8, CLASSES))


def export(model: nn.Module, example: Tensor, path: Path, dynamo: bool, **options: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model.eval(), (example,), path, input_names=["x"], dynamo=dynamo, verbose=False, **options)


def write_taken(name: str, model: nn.Module, dynamo: bool, **options: object) -> None:
    folder = ROOT / "taken" / name
    inputs = torch.rand(40, 3, 40) if name.startswith("series") else torch.rand(40, 3, 11, 13)
    inputs = torch.randn(40, 7) if name.startswith("mlp") else inputs
    given = inputs.movedim(1, -1).contiguous() if name.startswith(("channels_last", "series_time_first")) else inputs
    export(model, given[:1], folder / "model.onnx", dynamo, **options)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    logits = np.vstack([session.run(None, {"x": one.numpy()})[0] for one in given.split(1)])
    if name.startswith("plain"):
        logits = model[:-1](inputs).detach().numpy()
    labels = np.arange(40) % CLASSES
    np.savez(folder / "data.npz", x_train=torch.rand_like(inputs), y_train=labels, x_test=inputs, y_test=labels)
    (folder / "logits.json").write_text(json.dumps(logits.ravel().tolist()))


def write_refused() -> None:
    folder, image, shared = ROOT / "refused", torch.rand(1, 1, 14, 14), nn.Conv2d(1, 1, 3)
    for name, first in {
        "concat": Apply(lambda x, conv: torch.cat([conv(x), conv(x).relu()], 2), nn.Conv2d(1, 1, 3)),
        "tied": nn.Sequential(shared, nn.ReLU(), shared),
        "dilated": nn.Conv2d(1, 1, 3, dilation=2),
        "dead": nn.Conv2d(1, 1, 3),
    }.items():
        export(nn.Sequential(first, head(1)), image, folder / f"{name}.onnx", False)
    export(nn.Sequential(nn.Flatten(), nn.Linear(196, 10)).half(), image.half(), folder / "half.onnx", False)
    model = onnx.load(folder / "dead.onnx")
    model.graph.node.append(onnx.helper.make_node("Relu", ["x"], ["unread"], "spare"))
    onnx.save(model, folder / "dead.onnx")
    shutil.copy(ROOT / "taken/residual-dynamo/model.onnx", folder / "alone.onnx")
    model = onnx.load(folder / "alone.onnx", load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = "../taken/residual-dynamo/model.onnx.data" if entry.key == "location" else entry.value
    (folder / "outside.onnx").write_bytes(model.SerializeToString())

    for name in ("linked", "piped", "vast", "vaster", "unknown"):
        export(nn.Sequential(nn.Conv2d(1, 1, 3), head(1)), image, folder / f"{name}.onnx", False)
        model, weights = onnx.load(folder / f"{name}.onnx"), folder / f"{name}.data"
        tensor = model.graph.initializer[0]
        (ROOT / "elsewhere").write_bytes(tensor.raw_data)
        if name == "unknown":
            model.graph.node[0].attribute.append(onnx.helper.make_attribute("shift", 1))
        else:
            onnx.external_data_helper.set_external_data(tensor, weights.name)
            tensor.ClearField("raw_data")
        if name == "linked":
            weights.symlink_to(ROOT / "elsewhere")
        elif name == "piped":
            os.mkfifo(weights)
        elif name.startswith("vast"):
            weights.touch()
            os.truncate(weights, 2**40)
            tensor.dims[:] = [2**38] if name == "vaster" else tensor.dims[:]
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())


warnings.simplefilter("ignore")
torch.manual_seed(1)
for make in (plain, residual, mobile, normed, mlp, unusual, channels_last, dense, series, series_time_first):
    model = make()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.dim() == 1:
            tensor += torch.rand_like(tensor) / 3
    write_taken(f"{make.__name__}-script", model, False, dynamic_axes={"x": {0: "batch"}})
    write_taken(f"{make.__name__}-dynamo", model, True)
# An old opset spells out LayerNorm and GELU, and an untrained model's norms share their tensors.
write_taken("normed-opset13", normed(), False, opset_version=13)
write_refused()
