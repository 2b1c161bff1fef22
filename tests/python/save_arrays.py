"""Save one small data set as .npz files in the given folder, in the ways that people do, and some wrong ones."""

import sys
from pathlib import Path

import numpy as np

folder, generator = Path(sys.argv[1]), np.random.default_rng(1)
images, labels = generator.integers(0, 256, (60, 6, 7, 3), np.uint8), np.arange(60) % 3
rows = images.reshape(60, -1)[:, :5]


def save(name: str, x: np.ndarray, y: np.ndarray, names: str = "x_train y_train x_test y_test") -> None:
    order = "F" if "fortran" in name else "C"
    arrays = (np.asarray(part, order=order) for part in (x[:48], y[:48], x[48:], y[48:]))
    np.savez(folder / name, **dict(zip(names.split(), arrays, strict=True)))


save("images", images, labels)
save("images-first", images.transpose(0, 3, 1, 2), labels.astype(np.float32))
save("images-fortran", images, np.eye(3)[labels], "X_train Y_train X_test Y_test")
save("images-named", images, np.array(["0", "1", "2"])[labels], "train_images train_labels val_images val_labels")
parts = {"train": slice(40), "val": slice(40, 48), "test": slice(48, 60)}
kinds = {"images": images, "labels": labels[:, None].astype(np.uint8)}
medmnist = {f"{part}_{kind}": values[span] for part, span in parts.items() for kind, values in kinds.items()}
np.savez_compressed(folder / "images-medmnist", **medmnist)
save("rows", rows.astype(np.float32), labels)
save("rows-fortran", rows.astype(">f8"), labels.astype(np.int16))
save("rows-bytes", rows, labels)
save("floats", images / 255, labels)
np.savez(folder / "unsplit", x=images[..., 0], y=labels)
np.savez(folder / "grouped", x=rows, y=labels, groups=np.arange(60) // 4)
np.savez(folder / "wearers", x=rows, y=labels, wearer=(np.arange(60) // 4).astype(str))
np.savez(folder / "leaky", x_train=images, y_train=labels, x_test=images[48:, :, ::-1], y_test=labels[48:])
save("offset", rows / 10 + 1.7e9, labels)

save("blank", np.where(rows > 250, np.nan, rows), labels)
save("prices", rows, 1_000 * rows[:, 0].astype(int))
save("objects", rows.astype(object), labels)
save("several", rows, np.ones((60, 3)))
save("unseen", rows, np.arange(60) // 48 + labels)
save("short", rows, labels[:50])
save("unnamed", rows, labels, "a b c d")
whole = (folder / "images.npz").read_bytes()
(folder / "cut.npz").write_bytes(whole[:-99])
(folder / "damaged.npz").write_bytes(whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:])
