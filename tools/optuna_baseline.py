"""What `fit` is held against on images: Optuna over a PyTorch CNN, with the same cap, cores and minutes.

Every network fills the cap. Short trials take a share of the time, and the best is trained again for the rest. Each
follows a cosine by the clock. The clock starts after the imports. The last line printed is JSON.
"""

import argparse
import gzip
import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch
from smallnet_baseline import read
from torch import Tensor, nn
from torch.nn import functional

SEARCH_SHARE, TRIALS, VALIDATION, CLASSES = 0.3, 12, 3_000, 10
Examples = tuple[Tensor, Tensor]


def read_idx(folder: Path, split: str) -> Examples:
    def values(name: str, header: int) -> Tensor:
        contents = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(contents, np.uint8, offset=header))

    return values("images-idx3", 16).view(-1, 28, 28, 1), values("labels-idx1", 8).long()


def read_parts(folder: Path) -> tuple[Examples, Examples]:
    """Return the training and the test part. Images are [count, height, width, channels]."""
    if (folder / "test_batch.bin").exists():
        return read(sorted(folder.glob("data_batch_*.bin"))), read([folder / "test_batch.bin"])
    return read_idx(folder, "train"), read_idx(folder, "t10k")


def network_of(width: int, shape: torch.Size, choices: dict[str, Any]) -> nn.Module:
    layers: list[nn.Module] = []
    channels = shape[-1]
    for stage, depth in enumerate([1, choices["middle_depth"], choices["last_depth"]]):
        for _ in range(depth):
            own = round(width * choices["ratio"] ** stage)
            layers += [nn.Conv2d(channels, own, 3, padding=1, bias=False), nn.BatchNorm2d(own), nn.ReLU(True)]
            channels = own
        layers.append(nn.AdaptiveAvgPool2d(1) if stage == 2 and not choices["flattens"] else nn.MaxPool2d(2))
    pixels = (shape[0] // 8) ** 2 if choices["flattens"] else 1
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * pixels, CLASSES))


def size_of(network: nn.Module) -> int:
    return sum(map(torch.numel, network.parameters()))


class Task:
    def __init__(self, folder: Path, cap: int) -> None:
        (images, labels), self.test = read_parts(folder)
        self.validation = images[:VALIDATION], labels[:VALIDATION]
        self.training = images[VALIDATION:], labels[VALIDATION:]
        self.deviation, self.mean = torch.std_mean(images[:VALIDATION].float(), (0, 1, 2))
        self.cap = cap

    def inputs(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.deviation).permute(0, 3, 1, 2)

    def train(self, choices: dict[str, Any], seconds: float) -> nn.Module:
        began, (images, labels) = time.monotonic(), self.training
        width, shift, side = 1, choices["shift"], images.shape[1]
        while size_of(network_of(width + 1, images.shape[1:], choices)) <= self.cap:
            width += 1
        network = network_of(width, images.shape[1:], choices).to(memory_format=torch.channels_last)
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=choices["decay"], fused=True)
        while True:
            for picks in torch.randperm(len(labels)).split(choices["batch"])[:-1]:
                progress = (time.monotonic() - began) / seconds
                if progress >= 1:
                    return network.eval()
                optimizer.param_groups[0]["lr"] = choices["lr"] * (1 + math.cos(math.pi * progress)) / 2
                tops, lefts = torch.randint(2 * shift + 1, (2, len(picks)))
                crops = functional.pad(images[picks], (0, 0, *[shift] * 4)).unfold(1, side, 1).unfold(2, side, 1)
                batch = crops[torch.arange(len(picks)), tops, lefts].permute(0, 2, 3, 1).contiguous()
                if choices["flips"]:
                    batch[::2] = batch[::2].flip(2)
                optimizer.zero_grad()
                functional.cross_entropy(network(self.inputs(batch)), labels[picks]).backward()
                optimizer.step()

    @torch.no_grad()
    def accuracy(self, network: nn.Module, part: Examples) -> float:
        answers = torch.cat([network(self.inputs(batch)).argmax(1) for batch in part[0].split(200)])
        return 100 * float((answers == part[1]).float().mean())


def suggested(trial: optuna.Trial) -> dict[str, Any]:
    trial.suggest_int("middle_depth", 1, 2)
    trial.suggest_int("last_depth", 1, 3)
    trial.suggest_float("ratio", 1.3, 2.2)
    trial.suggest_float("lr", 2e-3, 3e-2, log=True)
    trial.suggest_float("decay", 1e-2, 2e-1, log=True)
    trial.suggest_int("shift", 0, 2)
    trial.suggest_categorical("batch", [64, 128])
    trial.suggest_categorical("flattens", [False, True])
    trial.suggest_categorical("flips", [False, True])
    return trial.params


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="Fashion-MNIST's folder, or cifar-10-batches-bin")
    parser.add_argument("--max-parameters", type=int, required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--seed", type=int, required=True)
    arguments = parser.parse_args()
    # The first optimiser imports much of PyTorch.
    torch.optim.AdamW(nn.Linear(1, 1).parameters()).step()
    began, seconds = time.monotonic(), 60 * arguments.minutes
    torch.manual_seed(arguments.seed)
    task = Task(arguments.data, arguments.max_parameters)

    def objective(trial: optuna.Trial) -> float:
        return task.accuracy(task.train(suggested(trial), SEARCH_SHARE * seconds / TRIALS), task.validation)

    sampler = optuna.samplers.TPESampler(n_startup_trials=TRIALS // 2, seed=arguments.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, timeout=SEARCH_SHARE * seconds)
    network = task.train(study.best_params, seconds - (time.monotonic() - began))
    figures = {"test_accuracy": task.accuracy(network, task.test), "parameters": size_of(network)}
    print(json.dumps(figures | {"seconds": time.monotonic() - began, "choices": study.best_params}))


if __name__ == "__main__":
    main()
