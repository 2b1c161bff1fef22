"""Export networks for the built-in data into the given folder, untrained and trained, as users would."""

import gzip
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

DEMO = Path(__file__).parents[2] / "crates/data/src/demo"


def normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    groups = inputs if kernel > 1 else 1
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU6()]


def export(model: nn.Module, name: str, **options: object) -> None:
    torch.onnx.export(model.eval(), (images[:1],), f"{name}.onnx", verbose=False, **options)


def read(name: str, header: int) -> torch.Tensor:
    return torch.tensor(np.frombuffer(gzip.decompress((DEMO / name).read_bytes()), np.uint8, offset=header))


warnings.simplefilter("ignore")
torch.manual_seed(1)
torch.set_num_threads(1)
os.chdir(sys.argv[1])
images, labels = read("images.idx.gz", 16).view(-1, 1, 14, 14) / 255, read("labels.idx.gz", 8).long()
layers = normed(1, 8, 3)
for inputs, outputs, stride in [(8, 16, 2), (16, 24, 1), (24, 32, 2)]:
    layers += normed(inputs, inputs, 3, stride) + normed(inputs, outputs, 1)
mobile = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
export(mobile, "kept", dynamo=False, do_constant_folding=False)
export(mobile, "dynamo")
export(mobile, "script", dynamo=False)

# As another converter would leave it, with no trace of the folds.
model = onnx.load("script.onnx")
onnx.save(onnx.load_from_string(model.SerializeToString().replace(b"onnx::Conv_", b"parameters_")), "traceless.onnx")

optimizer = torch.optim.AdamW(mobile.train().parameters(), 0.01)
for picks in torch.randint(4_000, (200, 32)):
    optimizer.zero_grad()
    nn.functional.cross_entropy(mobile(images[picks]), labels[picks]).backward()
    optimizer.step()
export(mobile, "trained", dynamo=False)


class Inverted(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.expand = nn.Sequential(*normed(12, 32, 1), *normed(32, 32, 3))
        squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(32, 8, 1), nn.ReLU()
        self.excite = nn.Sequential(*squeeze, nn.Conv2d(8, 32, 1), nn.Sigmoid())
        self.project = nn.Sequential(*normed(32, 12, 1)[:2])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        wide = self.expand(x)
        return torch.cat([x + self.project(wide * self.excite(wide)), wide], 1)


stem = nn.Conv2d(1, 12, 3, 2), nn.BatchNorm2d(12), nn.ReLU()
export(nn.Sequential(*stem, Inverted(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(396, 10)), "inverted", dynamo=False)

plain = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(400, 10)
export(nn.Sequential(*plain), "plain", dynamo=False)
export(nn.Sequential(nn.Flatten(), nn.Linear(196, 8), nn.ReLU(), nn.Linear(8, 1), nn.Sigmoid()), "binary", dynamo=False)
