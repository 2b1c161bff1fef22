"""Many hosts in one engine, as a Gymnasium vector environment."""

from typing import Any

import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from esper_sim._env import ActionMeaning, Actions, Hosts, Info, Observation, checked_seed
from esper_sim._flags import Overrides, StrPath
from esper_sim._network import Network


class EsperVectorEnv(VectorEnv[Observation, Any, NDArray[Any]], EzPickle):
    """`num_envs` of `EsperEnv` in one engine, which uses every core and releases the GIL.

    They see the same batches and start from different weights, and their episodes all end in the same step.
    `autoreset_mode` is any of Gymnasium's. The other arguments and attributes are `EsperEnv`'s.
    """

    metadata: dict[str, Any] = {"render_modes": [], "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        scene: StrPath = "quick",
        overrides: Overrides | None = None,
        actions: Actions = "discrete",
        threads: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: None = None,
    ) -> None:
        EzPickle.__init__(self, num_envs, scene, overrides, actions, threads, autoreset_mode)
        self._autoreset = AutoresetMode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self._autoreset}
        self._hosts = hosts = Hosts(num_envs, scene, overrides, actions, threads, render_mode)
        self._resets_next = False
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = hosts.observation_space, hosts.action_space
        self.observation_space = batch_space(hosts.observation_space, num_envs)
        self.action_space = batch_space(hosts.action_space, num_envs)
        self.action_meanings: list[ActionMeaning] = hosts.action_meanings
        self.head_values: dict[str, list[str]] = hosts.head_values

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        """Trains fresh hosts for an epoch: the first round's of `esper-sim --seed SEED`, or else the next round's."""
        seed = checked_seed(seed)
        if not np.all((options or {}).get("reset_mask", True)):
            raise ValueError("these environments run in lockstep, so reset_mask must be true for all")
        super().reset(seed=seed)
        observations, infos = self._hosts.reset(seed)
        self._resets_next = False
        return observations, self._marked(infos)

    def step(
        self, actions: ArrayLike
    ) -> tuple[Observation, NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_], Info]:
        """Takes each host's action, and trains them all for an epoch."""
        if self._resets_next:
            observations, infos = self.reset()
            return observations, np.zeros(self.num_envs), self._all(False), self._all(False), infos
        if np.shape(actions) != self.action_space.shape:
            raise ValueError(f"the actions have the shape {np.shape(actions)}, not {self.action_space.shape}")
        observations, rewards, has_ended, infos = self._hosts.step(actions)
        infos = self._marked(infos)
        self._resets_next = has_ended and self._autoreset == AutoresetMode.NEXT_STEP
        if has_ended and self._autoreset == AutoresetMode.SAME_STEP:
            final = {"final_obs": np.fromiter(observations, object, self.num_envs), "final_info": infos}
            observations, infos = self.reset()
            infos |= self._marked(final)
        terminated, truncated = has_ended and not self._hosts.truncates, has_ended and self._hosts.truncates
        return observations, rewards.astype(np.float64), self._all(terminated), self._all(truncated), infos

    def action_masks(self) -> NDArray[np.bool_]:
        """`EsperEnv.action_masks` of each host, as rows."""
        return self._hosts.masks()

    def network(self, index: int) -> Network:
        """`EsperEnv.network` of one host."""
        return Network(self._hosts.engine.network(range(self.num_envs)[index]))

    def close_extras(self, **_: object) -> None:
        self._hosts.close()

    def _all(self, value: bool) -> NDArray[np.bool_]:
        return np.full(self.num_envs, value)

    def _marked(self, infos: Info) -> Info:
        """With Gymnasium's `_key`, which says that every environment has `key`."""
        return infos | {f"_{key}": self._all(True) for key in infos}
