"""One host as a Gymnasium environment, and what the vector form shares with it."""

import secrets
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle
from numpy.typing import ArrayLike, NDArray

from _esper_sim import native
from esper_sim._flags import Overrides, StrPath, flags
from esper_sim._network import Network
from esper_sim._notes import listener

Actions = Literal["discrete", "factored"]
Observation = NDArray[np.float32]
Info = dict[str, Any]
SEED_BITS = 64


class ActionMeaning(NamedTuple):
    """What a discrete action does, such as `("Germinate", "mid", "ConvLight")`."""

    op: str
    slot: str | None = None
    blueprint: str | None = None


def is_factored(actions: str) -> bool:
    if actions not in ("discrete", "factored"):
        raise ValueError(f"actions is {actions!r}; it must be 'discrete' or 'factored'")
    return actions == "factored"


def action_parts(actions: ArrayLike) -> list[int]:
    array = np.asarray(actions)
    if array.dtype.kind not in "iu":
        raise ValueError(f"an action is made of whole numbers, not {actions!r}")
    parts: list[int] = array.astype(np.int64).ravel().tolist()
    return parts


def info_of(infos: Info, env: int) -> Info:
    return {key: values[env].item() if values.ndim == 1 else values[env] for key, values in infos.items()}


def checked_seed(seed: object) -> int | None:
    if seed is None:
        return None
    if not isinstance(seed, int | np.integer) or not 0 <= int(seed) < 2**SEED_BITS:
        raise ValueError(f"seed is {seed!r}; it must be one whole number from 0 to 2**{SEED_BITS} - 1")
    return int(seed)


class Hosts:
    """An engine with its spaces, and its place in a run of rounds."""

    def __init__(
        self,
        count: int,
        scene: StrPath,
        overrides: Overrides | None,
        actions: Actions,
        threads: int | None,
        render_mode: None,
    ) -> None:
        settings = flags(overrides, scene=scene, threads=threads)
        if render_mode is not None:
            raise ValueError("this environment has no render modes")
        if "envs" in (overrides or {}):
            raise ValueError("give the number of hosts as make_vec's num_envs, not in overrides")
        engine = native.Engine(settings + flags({"envs": count}), is_factored(actions), listener())
        self._engine: native.Engine | None = engine
        sizes = engine.action_sizes()
        self.observation_space = spaces.Box(-2, 2, (engine.observation_size(),), np.float32)
        self.action_space = spaces.MultiDiscrete(sizes) if is_factored(actions) else spaces.Discrete(sizes[0])
        self.action_meanings = [ActionMeaning(*meaning) for meaning in engine.action_meanings()]
        self.head_values = dict(engine.head_values())
        self.truncates = engine.truncates()
        self._seed = int((overrides or {}).get("seed", secrets.randbits(SEED_BITS)))
        self._round = 0
        self._masks: NDArray[np.bool_] | None = None

    @property
    def engine(self) -> native.Engine:
        if self._engine is None:
            raise RuntimeError("this environment is closed")
        return self._engine

    def reset(self, seed: int | None = None) -> tuple[Observation, Info]:
        episode = (self._seed, self._round + 1) if seed is None else (seed, 1)
        observations, _, _, infos = self.engine.reset(*episode)
        self._seed, self._round = episode
        self._masks = infos["action_mask"] != 0
        return observations, infos

    def step(self, actions: ArrayLike) -> tuple[Observation, NDArray[np.float32], bool, Info]:
        observations, rewards, has_ended, infos = self.engine.step(action_parts(actions))
        self._masks = infos["action_mask"] != 0
        return observations, rewards, has_ended, infos

    def masks(self) -> NDArray[np.bool_]:
        if self._masks is None:
            raise RuntimeError("no episode is under way; call reset first")
        return self._masks.copy()

    def close(self) -> None:
        self._engine = None


class EsperEnv(gymnasium.Env[Observation, Any], EzPickle):
    """One host network in training. Each step takes an action on its seeds, and trains it for an epoch.

    Args:
        scene: A built-in scene's name, or a scene file.
        overrides: Scene fields by their dotted keys. A string is RON, as `--set` takes it.
        actions: "discrete" for one choice among `action_meanings`, or "factored" for one from each of `head_values`.
        threads: By default every core. Results do not depend on it.

    Attributes:
        action_meanings: By discrete action, its op, slot and blueprint.
        head_values: By head of a factored action, the names of its values.

    `info` has the validation `accuracy`, `loss` and `score`, and `parameters`, `added_parameters`, `epoch`,
    `blueprints`, `action_mask` and `illegal_action`. An illegal action waits.
    """

    def __init__(
        self,
        scene: StrPath = "quick",
        overrides: Overrides | None = None,
        actions: Actions = "discrete",
        threads: int | None = None,
        render_mode: None = None,
    ) -> None:
        EzPickle.__init__(self, scene, overrides, actions, threads)
        self._hosts = hosts = Hosts(1, scene, overrides, actions, threads, render_mode)
        self.observation_space, self.action_space = hosts.observation_space, hosts.action_space
        self.action_meanings: list[ActionMeaning] = hosts.action_meanings
        self.head_values: dict[str, list[str]] = hosts.head_values

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        """Trains a fresh host for an epoch. It is the first of `esper-sim --seed SEED`, or else the next round's."""
        seed = checked_seed(seed)
        super().reset(seed=seed)
        observations, infos = self._hosts.reset(seed)
        return observations[0], info_of(infos, 0)

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, Info]:
        """Takes the action, and trains for an epoch."""
        observations, rewards, has_ended, infos = self._hosts.step(action)
        terminated, truncated = has_ended and not self._hosts.truncates, has_ended and self._hosts.truncates
        return observations[0], float(rewards[0]), terminated, truncated, info_of(infos, 0)

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions are legal now. If they are factored, which values of each head some legal action has."""
        mask: NDArray[np.bool_] = self._hosts.masks()[0]
        return mask

    def network(self) -> Network:
        """The host as it is now: its layers, weights, gradients and activations."""
        return Network(self._hosts.engine.network(0))

    def close(self) -> None:
        """Frees the networks, the data and the threads."""
        self._hosts.close()
