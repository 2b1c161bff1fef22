"""Small networks that grow while they train.

Importing this registers the Gymnasium environment `EsperSim-v0`. `compare` judges an agent for it, and `fit` finds a
small classifier for your data.
"""

import gymnasium

from _esper_sim import native
from esper_sim._compare import Comparison, compare
from esper_sim._env import ActionMeaning, EsperEnv, Info
from esper_sim._fit import fit
from esper_sim._model import Model, load
from esper_sim._network import Layer, Network, Slot
from esper_sim._vector_env import EsperVectorEnv

__all__ = [
    "ActionMeaning",
    "Comparison",
    "EsperEnv",
    "EsperVectorEnv",
    "Info",
    "Layer",
    "Model",
    "Network",
    "Slot",
    "compare",
    "fit",
    "load",
]
__version__: str = native.VERSION

gymnasium.register("EsperSim-v0", entry_point="esper_sim:EsperEnv", vector_entry_point="esper_sim:EsperVectorEnv")
