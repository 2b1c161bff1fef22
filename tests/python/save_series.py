"""Save a made-up recording of three sensors as .npz files in the given folder, in the ways that people do."""

import sys
from pathlib import Path

import numpy as np

folder, generator = Path(sys.argv[1]), np.random.default_rng(1)
STEPS, BOUTS, WINDOWS = 48, 60, 4


def bout(label: int, steps: int) -> np.ndarray:
    """Only the faintest channel tells the class, by its frequency."""
    wave = np.sin(np.arange(steps) * (0.3, 0.9)[label] + generator.uniform(0, 7))
    noise = generator.normal(size=(steps, 3))
    return (np.stack([wave, 0 * wave, 0 * wave], 1) + 0.3 * noise) * [0.001, 50, 1] + [0, 0, 1_000]


def windows(recording: np.ndarray) -> list[np.ndarray]:
    return [recording[start : start + STEPS] for start in range(0, len(recording) - STEPS + 1, STEPS // 2)]


x = np.array([own for at in range(BOUTS) for own in windows(bout(at % 2, STEPS // 2 * (WINDOWS + 1)))], np.float32)
y, bouts = np.arange(len(x)) // WINDOWS % 2, np.arange(len(x)) // WINDOWS
np.savez(folder / "time-first", x=x, y=y)
np.savez(folder / "channels-first", x=x.transpose(0, 2, 1), y=y)
np.savez(folder / "wearers", x=x, y=y, groups=bouts // 4)
np.savez(folder / "one-channel", x=x[..., 0], y=y)
np.savez(folder / "short", x=x[:, :8], y=y)
is_last = np.arange(len(x)) % WINDOWS == WINDOWS - 1
np.savez(folder / "split-in-time", x_train=x[~is_last], y_train=y[~is_last], x_test=x[is_last], y_test=y[is_last])
long = np.array([own for label in (0, 1) for own in windows(bout(label, STEPS // 2 * 41))])
np.savez(folder / "two-recordings", x=long, y=np.arange(80) // 40)
