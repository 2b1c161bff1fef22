"""A look into one host, and the choices that an agent may make in its seeds' place."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from _esper_sim import native
from esper_sim._flags import StrPath
from esper_sim._model import write_new_files

Array = NDArray[np.float32]


class Layer(NamedTuple):
    """One operation of a host.

    Attributes:
        kind: Such as "input", "conv", "batch_norm" or "slot". A linear layer is a "conv" with a window of 1x1.
        inputs: The indices of the layers that it reads.
        shape: The channels, height and width of its output. A vector is one pixel, and a sequence one row.
        tensors: Its keys in `weights` and `gradients`.
        settings: Whatever else its kind has, such as a window.
    """

    kind: str
    inputs: list[int]
    shape: tuple[int, int, int]
    tensors: list[str]
    settings: dict[str, Any]


class Slot(NamedTuple):
    """A place where a seed can grow, and the group of channels that passes through it.

    Attributes:
        layer: Its index in `layers`.
        writers: The tensors that have those channels on their first axis: weights, biases and norms.
        readers: The weights that read them, on their second axis.
        seed_channels: The channels that its seed adds, or takes.
    """

    layer: int
    writers: list[str]
    readers: list[str]
    seed_channels: list[int]


def _shape(shape: dict[str, int]) -> tuple[int, int, int]:
    return shape["channels"], shape["height"], shape["width"]


class Network:
    """A copy of a host, as it is between two steps.

    It has the channels of every live seed, even at alpha 0, so an index means the same in all its arrays.
    `set_weights` and `choose_channels` take effect with the next step.
    """

    def __init__(self, network: native.Network) -> None:
        self._native = network

    @property
    def layers(self) -> list[Layer]:
        """In the order that they run, from the input."""
        text, tensors = self._native.graph()
        graph, layers = json.loads(text), []
        for index, node in enumerate(graph["nodes"]):
            own = [name for name, _, owner in tensors if owner == index]
            layers.append(Layer(node.pop("layer"), node.pop("inputs"), _shape(node.pop("shape")), own, node))
        return [Layer("input", [], _shape(graph["input"]), [], {}), *layers]

    @property
    def slots(self) -> dict[str, Slot]:
        """By name."""
        names = [name for name, _, _ in self._native.graph()[1]]
        places = {layer.settings["index"]: at for at, layer in enumerate(self.layers) if layer.kind == "slot"}
        return {
            name: Slot(places[slot], [names[at] for at in writers], [names[at] for at in readers], channels)
            for slot, (name, writers, readers, channels) in enumerate(self._native.slots())
        }

    @property
    def weights(self) -> dict[str, Array]:
        """A copy of each of the host's tensors, in PyTorch's layout."""
        return self._by_tensor(self._native.weights())

    @property
    def gradients(self) -> dict[str, Array]:
        """For each of `weights`, the gradient of the mean loss on the last training batch."""
        return self._by_tensor(self._native.gradient())

    @property
    def labels(self) -> NDArray[np.int64]:
        """Each example's class in the last training batch. For text, each position's."""
        positions = self.layers[-1].shape[2]
        return np.array(self._native.labels(), np.int64).reshape((-1, positions) if positions > 1 else -1)

    def activations(self, layer: int | str) -> Array:
        """A layer's output on the last training batch, as in evaluation: [examples, channels, height, width].

        Args:
            layer: An index into `layers`, or a slot's name.
        """
        layers = self.layers
        index = range(len(layers))[self._slot(layer)[1].layer if isinstance(layer, str) else layer]
        channels, height, width = layers[index].shape
        return self._native.activations(index).reshape(-1, height, width, channels).transpose(0, 3, 1, 2)

    def export(self, folder: StrPath) -> None:
        """Writes the network that runs, as `grow` does but without a calibration. It replaces no file."""
        write_new_files(Path(folder), dict(self._native.files()))

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Gives new channels or a new block their starting weights, while their seed is at alpha 0.

        Args:
            weights: Some whole tensors of `weights`, changed only in what that seed has added.
        """
        tensors = self.weights
        for name, values in weights.items():
            if name not in tensors:
                raise ValueError(f"the host has no tensor {name!r}; it has {', '.join(tensors)}")
            if np.shape(values) != tensors[name].shape:
                raise ValueError(f"{name} has the shape {tensors[name].shape}, not {np.shape(values)}")
            tensors[name] = np.asarray(values, np.float32)
        self._native.set_weights(np.concatenate([tensor.ravel() for tensor in tensors.values()]))

    def choose_channels(self, slot: str, channels: ArrayLike) -> None:
        """Says which channels the narrowing seed in `slot` takes, and so how many, before it starts to blend."""
        chosen = np.asarray(channels)
        if chosen.size and (chosen.ndim != 1 or chosen.dtype.kind not in "iu" or chosen.min() < 0):
            raise ValueError(f"channels must be a list of indices from 0, not {channels!r}")
        self._native.choose_channels(self._slot(slot)[0], chosen.tolist())

    def _slot(self, name: str) -> tuple[int, Slot]:
        slots = self.slots
        if name not in slots:
            raise ValueError(f"there is no slot {name!r}; the slots are {', '.join(slots)}")
        return list(slots).index(name), slots[name]

    def _by_tensor(self, flat: Array) -> dict[str, Array]:
        tensors = self._native.graph()[1]
        parts = np.split(flat, np.cumsum([math.prod(shape) for _, shape, _ in tensors])[:-1])
        return {name: part.reshape(shape) for (name, shape, _), part in zip(tensors, parts, strict=True)}
