#!/usr/bin/env python3
"""The speed baseline for transformers: the work of scenes/bench/text.ron in ordinary, careful PyTorch.

    text_baseline.py [--device cuda:0]

Like pytorch_baseline.py, it skips gradient statistics, the validation loss and all logging, and gives
each CPU core a process. It uses fused AdamW and fused attention. The last line printed is JSON.
"""

import argparse
import gzip
import itertools
import json
import multiprocessing
import os
import time
from pathlib import Path

import torch
from pytorch_baseline import EPOCHS, FOSSIL_FROM, TRAINING_FROM
from torch import Tensor, nn
from torch.nn import functional

TEXT = Path("/usr/share/dictd/devil.dict.dz")  # Debian: dict-devil
ENVS, DIM, HEADS, CONTEXT, BATCH, BATCHES, VALIDATION, LR = 16, 32, 2, 32, 16, 4, 64, 0.003


class Attention(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Linear(DIM, 3 * DIM), nn.Linear(DIM, DIM)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(y.transpose(1, 2).flatten(2))


def mlp(factor: int) -> nn.Module:
    return nn.Sequential(nn.Linear(DIM, factor * DIM), nn.GELU(), nn.Linear(factor * DIM, DIM))


class Env(nn.Module):
    def __init__(self, device: str) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, DIM), nn.Embedding(CONTEXT, DIM)
        self.attentions = nn.ModuleList(nn.Sequential(nn.LayerNorm(DIM), Attention(HEADS)) for _ in range(3))
        self.mlps = nn.ModuleList(nn.Sequential(nn.LayerNorm(DIM), mlp(4)) for _ in range(3))
        self.head = nn.Sequential(nn.LayerNorm(DIM), nn.Linear(DIM, 256))
        host = list(self.parameters())
        lora = nn.Sequential(nn.Linear(DIM, 8, bias=False), nn.Linear(8, DIM, bias=False))
        self.seeds = nn.ModuleList([Attention(4), mlp(2), lora])
        for last in (self.seeds[0].out, self.seeds[1][-1], lora[-1]):
            for parameter in last.parameters():
                nn.init.zeros_(parameter)
        self.to(device)
        self.groups = [host, *(list(seed.parameters()) for seed in self.seeds)]
        self.optimizers = [
            torch.optim.AdamW(group, LR, weight_decay=0 if index else 5e-4, fused=True)
            for index, group in enumerate(self.groups)
        ]

    def forward(self, tokens: Tensor, epoch: int, off: tuple[int, ...] = ()) -> Tensor:
        x = self.tokens(tokens) + self.positions.weight
        for slot, seed in enumerate(self.seeds):
            x = x + self.attentions[slot](x)
            x = x + self.mlps[slot](x)
            age = epoch - TRAINING_FROM[slot]
            if age == 0 and self.training:
                delta = seed(x.detach())
                x = x + (delta - delta.detach())
            elif age > 0 and slot not in off:
                x = torch.add(x, seed(x), alpha=min(1.0, age / 3))
        return self.head(x)

    def learn(self, windows: Tensor, epoch: int) -> None:
        functional.cross_entropy(self(windows[:, :-1], epoch).flatten(0, 1), windows[:, 1:].flatten()).backward()
        for group, optimizer in zip(self.groups, self.optimizers, strict=True):
            if group[0].grad is not None:
                nn.utils.clip_grad_norm_(group, 1.0, foreach=True)
                optimizer.step()
                optimizer.zero_grad()

    @torch.no_grad()
    def correct(self, windows: Tensor, epoch: int) -> Tensor:
        """Right answers with none, each one and each pair of the live seeds switched off."""
        live = [slot for slot in range(3) if TRAINING_FROM[slot] < epoch < FOSSIL_FROM[slot]]
        passes = [off for count in range(3) for off in itertools.combinations(live, count)]
        return torch.stack([(self(windows[:, :-1], epoch, off).argmax(2) == windows[:, 1:]).sum() for off in passes])


def run(device: str, ids: range) -> tuple[float, list[float]]:
    torch.set_num_threads(1)
    windows = torch.tensor(list(gzip.decompress(TEXT.read_bytes()))).unfold(0, CONTEXT + 1, CONTEXT + 1)
    torch.manual_seed(ids.start)
    windows = windows[torch.randperm(len(windows))].to(device)
    envs = [Env(device) for _ in ids]
    start = time.perf_counter()
    for epoch in range(1, EPOCHS + 1):
        batches = windows[torch.randint(VALIDATION, len(windows), (BATCHES, BATCH), device=device)]
        counts = []
        for env in envs:
            env.train()
            for batch in batches:
                env.learn(batch, epoch)
            counts.append(env.eval().correct(windows[:VALIDATION], epoch))
        accuracy = [100 * count[0].item() / (VALIDATION * CONTEXT) for count in counts]
    return time.perf_counter() - start, accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    workers = min(ENVS, len(os.sched_getaffinity(0))) if device == "cpu" else 1
    with multiprocessing.get_context("spawn").Pool(workers) as pool:
        results = pool.starmap(run, [(device, range(first, ENVS, workers)) for first in range(workers)])
    seconds = max(seconds for seconds, _ in results)
    accuracy = sum(value for _, values in results for value in values) / ENVS
    print(json.dumps({"env_steps_per_s": ENVS * EPOCHS / seconds, "seconds": seconds, "mean_accuracy": accuracy}))


if __name__ == "__main__":
    main()
