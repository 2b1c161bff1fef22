"""An agent beside the controls that our own policies are held to."""

import inspect
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import ArrayLike

from _esper_sim import native
from esper_sim._env import Actions, Info, Observation, action_parts, info_of, is_factored
from esper_sim._flags import Overrides, StrPath, flags
from esper_sim._network import Network
from esper_sim._notes import listener
from esper_sim._scratch import scratch_folder

Act = Callable[[Observation, Info], ArrayLike]
InspectingAct = Callable[[Observation, Info, Network], ArrayLike]


class Predictor(Protocol):
    """A model of Stable-Baselines3 or sb3-contrib."""

    predict: Callable[..., tuple[Any, Any]]


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. Print it for the tables.

    Attributes:
        controllers: The entries of `compare.json`, each with its `name`, and intervals such as `score`.
        verdict: What they come to, in sentences.
    """

    controllers: list[dict[str, Any]]
    verdict: list[str]
    _tables: list[str]

    def __getitem__(self, name: str) -> dict[str, Any]:
        """The first entry of this name, such as "agent" or "static"."""
        return {entry["name"]: entry for entry in reversed(self.controllers)}[name]

    def __repr__(self) -> str:
        return "\n\n".join(self._tables)


def _playing(model: Predictor) -> Act:
    takes_masks = "action_masks" in inspect.signature(model.predict).parameters
    state = None

    def act(observation: Observation, info: Info) -> ArrayLike:
        nonlocal state
        masks = {"action_masks": info["action_mask"] != 0} if takes_masks else {}
        action: ArrayLike
        action, state = model.predict(observation, None if info["epoch"] == 1 else state, deterministic=True, **masks)
        return action

    return act


def _each(given: StrPath | Iterable[StrPath]) -> list[StrPath]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def compare(
    agent: Act | InspectingAct | Predictor,
    scene: StrPath = "quick",
    *,
    overrides: Overrides | None = None,
    actions: Actions = "discrete",
    episodes: int = 64,
    policies: StrPath | Iterable[StrPath] = (),
    skip: str | Iterable[str] = (),
    search: int = 8,
    name: str | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    threads: int | None = None,
) -> Comparison:
    """Plays `agent` on the unseen episodes of `esper-sim compare`, beside the same controls.

    Args:
        agent: A function of the observation and the info that returns an action, or a Stable-Baselines3 model, which
            takes its likeliest actions. It is called on this thread, for one episode after another, and
            `info["epoch"]` is 1 at the start of each. A function with a third parameter, named `network`, is given
            the host's `Network` there.
        scene: With `overrides`, `actions` and `threads`, as for `EsperEnv`.
        episodes: For each controller.
        policies: "general", or runs of our own PPO, to play too.
        skip: Controls to leave out: "random", "heuristic", "schedule", "scratch", "widened", "matched"
            or "search".
        search: The random plans that the control `search` tries.
        name: The agent's, in the tables.
        seed: In place of the scene's.
        out: A folder for `compare.json`, its tables and `report.html`.

    Raises:
        ValueError: If a setting or an action is wrong. Whatever the agent raises is passed on.
    """
    act: Callable[..., ArrayLike] = _playing(agent) if hasattr(agent, "predict") else agent
    if not callable(act):
        raise ValueError(f"the agent must be a function of the observation and the info, or have predict: {agent!r}")
    inspects = "network" in inspect.signature(act).parameters
    label = name or getattr(agent, "__name__", type(agent).__name__)
    settings = flags(overrides, scene=scene, episodes=episodes, search=search, seed=seed, threads=threads)
    settings += [flag for policy in _each(policies) for flag in flags(policy=policy)]
    settings += [flag for control in _each(skip) for flag in flags(skip=control)]

    def decide(view: tuple[Observation, object, bool, Info], network: native.Network | None) -> list[int]:
        observations, _, _, infos = view
        others = {} if network is None else {"network": Network(network)}
        return action_parts(act(observations[0], info_of(infos, 0), **others))

    with scratch_folder() as scratch:
        folder = Path(scratch if out is None else out)
        tables = native.compare(settings, folder, (label, decide, is_factored(actions), inspects), listener())
        record = json.loads((folder / "compare.json").read_bytes())
    return Comparison(record["controllers"], record["verdict"], tables)
