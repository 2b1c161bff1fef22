"""Small networks that grow while they train.

Importing this registers the Gymnasium environment `EsperSim-v0`. `compare` judges an agent for it, and `fit` finds a
small classifier for your data. `Classifier` is `fit` for scikit-learn.
"""

from typing import TYPE_CHECKING

import gymnasium

from _esper_sim import native
from esper_sim._compare import Comparison, compare
from esper_sim._env import ActionMeaning, EsperEnv, Info
from esper_sim._fit import fit
from esper_sim._model import Model, load
from esper_sim._network import Layer, Network, Slot
from esper_sim._vector_env import EsperVectorEnv

if TYPE_CHECKING:
    from esper_sim._classifier import Classifier as Classifier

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


def __getattr__(name: str) -> object:
    """Only `Classifier` needs scikit-learn, so it is imported when it is asked for."""
    if name != "Classifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from esper_sim._classifier import Classifier
    except ImportError as error:
        raise ImportError(f"Classifier needs scikit-learn 1.6 or later; pip install scikit-learn ({error})") from error
    return Classifier
