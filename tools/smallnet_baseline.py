"""Train the `smallnet` scene's network by its recipe in plain PyTorch, and print its test accuracy.

    tools/python tools/smallnet_baseline.py DIR SEED

DIR holds cifar-10-batches-bin. It uses one core.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

PASSES, BATCH, VALIDATION, PAD = 150, 128, 1_000, 4


def read(files: list[Path]) -> tuple[Tensor, Tensor]:
    records = torch.tensor(np.concatenate([np.fromfile(file, np.uint8) for file in files])).view(-1, 3073)
    return records[:, 1:].view(-1, 3, 32, 32).permute(0, 2, 3, 1).contiguous(), records[:, 0].long()


def augmented(padded: Tensor, picks: Tensor) -> Tensor:
    tops, lefts = torch.randint(2 * PAD + 1, (2, len(picks)))
    crops = padded.unfold(1, 32, 1).unfold(2, 32, 1)[picks, tops, lefts]
    return torch.where(torch.rand(len(picks), 1, 1, 1) < 0.5, crops, crops.flip(3))


def main() -> None:
    folder = Path(sys.argv[1]) / "cifar-10-batches-bin"
    torch.set_num_threads(1)
    torch.manual_seed(int(sys.argv[2]))
    images, labels = (part[VALIDATION:] for part in read(sorted(folder.glob("data_batch_*.bin"))))
    deviation, mean = (figure.view(3, 1, 1) for figure in torch.std_mean(images.float(), (0, 1, 2)))
    padded = functional.pad(images, (0, 0, PAD, PAD, PAD, PAD))

    def standardised(batch: Tensor) -> Tensor:
        return ((batch - mean) / deviation).contiguous(memory_format=torch.channels_last)

    stages = [
        nn.Sequential(nn.Conv2d(inputs, outputs, 3), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))
        for inputs, outputs in ((3, 8), (8, 16), (16, 32))
    ]
    network = nn.Sequential(*stages, nn.Flatten(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10))
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, PASSES // 3)
    for _ in range(PASSES):
        for picks in torch.randperm(len(labels))[: len(labels) // BATCH * BATCH].split(BATCH):
            optimizer.zero_grad()
            functional.cross_entropy(network(standardised(augmented(padded, picks))), labels[picks]).backward()
            optimizer.step()
        schedule.step()
    images, labels = read([folder / "test_batch.bin"])
    with torch.no_grad():
        right = network.eval()(standardised(images.permute(0, 3, 1, 2))).argmax(1) == labels
    print(sum(map(torch.numel, network.parameters())), f"parameters, test accuracy {100 * right.float().mean():.2f}")


if __name__ == "__main__":
    main()
