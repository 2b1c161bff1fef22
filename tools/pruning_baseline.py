"""Torch-Pruning's magnitude pruning of an exported ResNet of one block a stage, and then fine-tuning.

    python tools/pruning_baseline.py RUN DATA.npz PARAMETERS STEPS RATE SEED..

Prints the parameters and the test accuracy for each seed, as JSON.
"""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import torch
import torch_pruning
from safetensors.torch import load_file
from torch import Tensor, nn

BATCH, EPOCHS = 64, 30


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.norm2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        self.conv_shortcut = nn.Conv2d(inputs, width, 1, stride, bias=False) if stride > 1 else nn.Identity()
        self.norm_shortcut = nn.BatchNorm2d(width) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        branch = self.norm2(self.conv2(self.norm1(self.conv1(x)).relu()))
        return (branch + self.norm_shortcut(self.conv_shortcut(x))).relu()


def named(**modules: nn.Module) -> nn.Sequential:
    sequence = nn.Sequential()
    for name, module in modules.items():
        sequence.add_module(name, module)
    return sequence


def trained(run: Path) -> nn.Sequential:
    tensors = {name.removeprefix("host."): values for name, values in load_file(run / "model.safetensors").items()}
    a, b, c = (len(tensors[f"stage{stage}.block0.norm1.bias"]) for stage in range(3))
    network = named(
        stem=named(conv=nn.Conv2d(3, a, 3, 1, 1, bias=False), norm=nn.BatchNorm2d(a), relu=nn.ReLU()),
        stage0=named(block0=Block(a, a, 1)),
        stage1=named(block0=Block(a, b, 2)),
        stage2=named(block0=Block(b, c, 2)),
        head=named(mean=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), linear=nn.Linear(c, 10)),
    )
    network.load_state_dict(tensors | {"head.linear.weight": tensors["head.linear.weight"].flatten(1)})
    return network


def size(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


def pruned(whole: nn.Sequential, example: Tensor, cap: int) -> nn.Sequential:
    """Return the largest evenly pruned network that is at most 3% over the cap."""
    for percent in range(1, 100):
        network, importance = copy.deepcopy(whole).eval(), torch_pruning.importance.GroupMagnitudeImportance(p=2)
        head = [network.get_submodule("head.linear")]
        torch_pruning.pruner.BasePruner(
            network, example, importance, pruning_ratio=percent / 100, ignored_layers=head
        ).step()
        if size(network) <= 1.03 * cap:
            break
    return network


def main(run: Path, data: Path, cap: int, steps: int, rate: float, seeds: list[int]) -> None:
    torch.set_num_threads(1)
    arrays, plan = np.load(data), json.loads((run / "architecture.json").read_text())
    mean, deviation = (torch.tensor(plan[key]) for key in ("mean", "deviation"))
    x, x_test = (((torch.tensor(arrays[key]) / 255 - mean) / deviation).movedim(3, 1) for key in ("x_train", "x_test"))
    y, y_test = (torch.tensor(arrays[key]).long() for key in ("y_train", "y_test"))
    start = pruned(trained(run), x[:2], cap)
    for seed in seeds:
        torch.manual_seed(seed)
        network = copy.deepcopy(start).train()
        optimizer = torch.optim.SGD(network.parameters(), rate, momentum=0.9, weight_decay=5e-4)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
        for epoch in torch.randperm(len(x))[: steps * BATCH].view(EPOCHS, -1, BATCH):
            for batch in epoch:
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimizer.step()
            schedule.step()
        with torch.no_grad():
            guesses = torch.cat([network.eval()(part).argmax(1) for part in x_test.split(250)])
        accuracy = 100 * float((guesses == y_test).float().mean())
        print(json.dumps({"parameters": size(network), "test_accuracy": accuracy}), flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 7:
        sys.exit(__doc__)
    run, data, cap, steps, rate, *seeds = sys.argv[1:]
    main(Path(run), Path(data), int(cap), int(steps), float(rate), list(map(int, seeds)))
