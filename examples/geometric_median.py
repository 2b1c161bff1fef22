"""Prunes the filters nearest to their layer's geometric median (FPGM: He et al., 2019), and judges that.

Both agents halve each of a CNN's layers at the same epoch. One leaves the choice of channels to the engine.
"""

import sys

import numpy as np
from numpy.typing import NDArray

import esper_sim

episodes = int(sys.argv[1]) if len(sys.argv) > 1 else 32
overrides = {"host.widths": [8, 16, 24], "epochs": 30, "blueprints": ["Narrow"], "auto_advance": True}
meanings = esper_sim.EsperEnv("reshape", overrides).action_meanings
FIRST_EPOCH = 10


def halve(_observation: NDArray[np.float32], info: esper_sim.Info) -> int:
    """Starts a narrowing in each slot in turn, and makes it a fossil when it has faded its channels out."""
    wanted = ("Germinate", "Fossilize") if info["epoch"] >= FIRST_EPOCH else ()
    legal = (action for action, meaning in enumerate(meanings) if meaning.op in wanted and info["action_mask"][action])
    return next(legal, 0)


def redundant_filters(network: esper_sim.Network, slot: esper_sim.Slot) -> NDArray[np.intp]:
    """The filters whose distances to all the others add up to the least: the rest can best stand in for them."""
    filters = network.weights[slot.writers[0]]
    filters = filters.reshape(len(filters), -1)
    distances = np.linalg.norm(filters[:, None] - filters[None], axis=2).sum(axis=1)
    return distances.argsort()[: len(slot.seed_channels)]


def geometric_median(observation: NDArray[np.float32], info: esper_sim.Info, network: esper_sim.Network) -> int:
    for turn, (name, slot) in enumerate(network.slots.items()):
        if info["epoch"] == FIRST_EPOCH + turn + 1:  # Its seed germinated a step ago.
            network.choose_channels(name, redundant_filters(network, slot))
    return halve(observation, info)


skip = ["random", "heuristic", "schedule", "search", "widened", "matched"]
for agent in (geometric_median, halve):
    print(esper_sim.compare(agent, "reshape", overrides=overrides, episodes=episodes, skip=skip))
