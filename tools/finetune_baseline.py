"""The rival of `fit --from`: as many blocks of timm's MobileNetV3-small as fit a cap, fine-tuned in PyTorch.

It trains on all of DATA/train until the minutes are up, with random crops and flips, AdamW and a cosine by the clock.
It prints its accuracy on DATA/test as JSON.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional

NAME = "hf-hub:timm/mobilenetv3_small_100.lamb_in1k"
MEAN, DEVIATION = (torch.tensor(own).view(3, 1, 1) for own in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
BATCH = 32
# The new last layer's rate, over that of the rest.
HEAD_RATE = 10
SECONDS_TO_TEST = 4


def read(folder: Path, side: int) -> tuple[Tensor, Tensor]:
    files = [(file, label) for label, own in enumerate(sorted(folder.iterdir())) for file in sorted(own.iterdir())]
    images = np.stack([ImageOps.fit(Image.open(file).convert("RGB"), (side, side)) for file, _ in files])
    inputs = (torch.from_numpy(images).permute(0, 3, 1, 2) / 255 - MEAN) / DEVIATION
    return inputs, torch.tensor([label for _, label in files])


def truncated(cap: int, classes: int) -> nn.Sequential:
    whole = timm.create_model(NAME, pretrained=True).eval()
    blocks = [block for stage in whole.blocks for block in stage]
    for kept in range(len(blocks), 0, -1):
        body = nn.Sequential(whole.conv_stem, whole.bn1, *blocks[:kept], nn.AdaptiveAvgPool2d(1), nn.Flatten())
        network = nn.Sequential(body, nn.Linear(body(torch.zeros(1, 3, 64, 64)).shape[1], classes))
        if sum(tensor.numel() for tensor in network.parameters()) <= cap:
            return network
    raise SystemExit(f"one block has more than {cap} parameters")


def augmented(images: Tensor) -> Tensor:
    """Crops of at least half the side, half of them mirrored."""
    count = len(images)
    side = 0.5 + 0.5 * torch.rand(count)
    transform = torch.zeros(count, 2, 3)
    transform[:, 0, 0], transform[:, 1, 1] = side * (2 * torch.randint(2, (count,)) - 1), side
    transform[:, :, 2] = (1 - side)[:, None] * (2 * torch.rand(count, 2) - 1)
    grid = functional.affine_grid(transform, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--max-parameters", type=int, required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--side", type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes - SECONDS_TO_TEST
    torch.manual_seed(arguments.seed)
    (images, labels), (tests, truths) = (read(arguments.data / part, arguments.side) for part in ("train", "test"))
    network = truncated(arguments.max_parameters, int(labels.max()) + 1).to(memory_format=torch.channels_last).train()
    optimizer = torch.optim.AdamW([{"params": part.parameters()} for part in network], weight_decay=0.05, fused=True)

    began, steps = time.monotonic(), 0
    while (progress := (time.monotonic() - began) / (deadline - began)) < 1:
        rate = arguments.lr * min(1, 50 * progress) * (1 + math.cos(math.pi * progress)) / 2
        optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, HEAD_RATE * rate
        batch = torch.randperm(len(images))[:BATCH]
        logits = network(augmented(images[batch]).contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        functional.cross_entropy(logits, labels[batch], label_smoothing=0.1).backward()
        optimizer.step()
        steps += 1

    with torch.inference_mode():
        answers = torch.cat([network.eval()(batch).argmax(1) for batch in tests.split(64)])
    figures = {
        "test_accuracy": 100 * float((answers == truths).float().mean()),
        "parameters": sum(tensor.numel() for tensor in network.parameters()),
        "passes": steps * BATCH / len(images),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
