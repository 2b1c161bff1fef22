#!/usr/bin/env python3
"""The speed baseline for one network: scenes/bench/single.ron's work in PyTorch, on every core or a GPU.

It is in float32, or under autocast, and channels-last, with the fused optimiser. The clock starts after a
warm-up, which is when torch.compile does its work, and stops before validation. The last line printed is JSON.
"""

import argparse
import contextlib
import copy
import functools
import itertools
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

import mobilenet
import numpy as np
import torch
import torch.nn.functional as F
from mobilenet import normalised
from pytorch_baseline import each_batch
from torch import Tensor, nn

WARM_UP, CLASSES, FEATURES = 3, 10, 100


@dataclass(frozen=True)
class Single:
    kind: str
    widths: tuple[int, ...]
    steps: int
    batch: int = 128
    validation: int = 2000

    def host(self) -> str:
        """Return it as a scene's `host`."""
        if self.kind == "MobileNet":
            return mobilenet.host()
        rest = {"Cnn": ", kernel: 3", "ResNet": ", blocks: 3", "Mlp": ""}[self.kind]
        return f"{self.kind}(widths: {list(self.widths)}{rest})"


SINGLES = {
    "narrow": Single("Cnn", (8, 16, 32), 300),
    "medium": Single("Cnn", (32, 64, 128), 80),
    "wide": Single("Cnn", (128, 256, 256), 16),
    "resnet20": Single("ResNet", (16, 32, 64), 30),
    "mobilenet": Single("MobileNet", (), 60, batch=32, validation=320),
    "mlp": Single("Mlp", (256, 256), 3000),
}


def table() -> tuple[np.ndarray, np.ndarray]:
    """Return rows of noise, labelled by a random network."""
    random = np.random.default_rng(0)
    x = random.standard_normal((50_000, FEATURES), np.float32)
    hidden = np.tanh(x @ random.standard_normal((FEATURES, 32)) / 5)
    return x, (hidden @ random.standard_normal((32, CLASSES))).argmax(1)


def images(data_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return CIFAR-10's bytes, as [examples, height, width, channels], and its labels."""
    files = sorted((data_dir / "cifar-10-batches-bin").glob("data_batch_*.bin"))
    rows = np.concatenate([np.fromfile(file, np.uint8).reshape(-1, 3073) for file in files])
    return rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy(), rows[:, 0].astype(np.int64)


def examples_for(work: Single, data_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    if work.kind == "Mlp":
        return table()
    x, y = images(data_dir)
    if work.kind != "MobileNet":
        return x, y
    # As many as it reads, enlarged to 128 pixels.
    count = work.validation + work.steps * work.batch
    return x[:count].repeat(4, 1).repeat(4, 2), y[:count]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        first = normalised(inputs, outputs, 3, stride)
        self.branch = nn.Sequential(*first, nn.ReLU(inplace=True), *normalised(outputs, outputs, 3))
        self.shortcut = nn.Sequential(*(normalised(inputs, outputs, 1, stride) if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu_()


def network(work: Single) -> nn.Module:
    layers: list[nn.Module] = []
    if work.kind == "MobileNet":
        return mobilenet.network(CLASSES).to(memory_format=torch.channels_last)
    if work.kind == "Mlp":
        for inputs, outputs in itertools.pairwise((FEATURES, *work.widths)):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers, nn.Linear(work.widths[-1], CLASSES))
    if work.kind == "Cnn":
        for inputs, outputs in itertools.pairwise((3, *work.widths)):
            layers += [*normalised(inputs, outputs, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    else:
        widths = [work.widths[0], *(width for width in work.widths for _ in range(3))]
        layers += [*normalised(3, widths[0], 3), nn.ReLU(inplace=True)]
        layers += itertools.starmap(Residual, itertools.pairwise(widths))
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(work.widths[-1], CLASSES)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=SINGLES)
    parser.add_argument("--data-dir", type=Path, default=Path("data"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--amp", action="store_true", help="bfloat16 autocast")
    parser.add_argument("--cuda-graphs", action="store_true")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--steps", type=int, help="in place of the workload's")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.manual_seed(args.seed)
    work = SINGLES[args.work]
    x, y = (torch.from_numpy(a).to(args.device) for a in examples_for(work, args.data_dir))
    sample = x[: work.validation].flatten(0, -2).float()
    mean, deviation = sample.mean(0), sample.std(0)
    model = network(work).to(args.device)
    parameters, start = list(model.parameters()), copy.deepcopy(model.state_dict())

    def logits(examples: Tensor) -> Tensor:
        with torch.autocast(args.device.type, torch.bfloat16, enabled=args.amp):
            return model(((examples - mean) / deviation).movedim(-1, 1)).float()

    def loss(examples: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits(examples), labels)

    forward = torch.compile(loss) if args.compile else loss
    stream = torch.cuda.Stream(args.device) if args.cuda_graphs else None

    def learn(optimizer: torch.optim.SGD, picks: Tensor) -> None:
        forward(x.index_select(0, picks), y.index_select(0, picks)).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    for steps in (WARM_UP, args.steps or work.steps):
        model.load_state_dict(start)
        optimizer = torch.optim.SGD(parameters, 0.05, 0.9, weight_decay=5e-4, fused=True)
        order = torch.cat([work.validation + torch.randperm(len(x) - work.validation) for _ in range(1 + steps // 300)])
        batches = order[: steps * work.batch].view(steps, work.batch).to(args.device)
        began = time.perf_counter()
        with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
            pool = torch.cuda.graph_pool_handle() if stream else None
            each_batch(functools.partial(learn, optimizer), zip(batches), pool)
        if args.device.type == "cuda":
            torch.cuda.synchronize(args.device)
        speed = steps * work.batch / (time.perf_counter() - began)
    model.eval()
    with torch.no_grad():
        guesses = torch.cat([logits(part).argmax(1) for part in x[: work.validation].split(work.batch)])
    print(
        json.dumps({"examples_per_s": speed, "accuracy": 100 * (guesses == y[: work.validation]).float().mean().item()})
    )


if __name__ == "__main__":
    main()
