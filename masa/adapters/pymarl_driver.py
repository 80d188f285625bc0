"""Playing a `MultiAgentEnv` as PyMARL's runners do, and noticing when StarCraft II has broken down beneath it."""

import contextlib
import inspect
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from masa.core.checks import count

_METHODS = ("get_env_info", "reset", "step", "get_obs", "get_state", "get_avail_actions")
_DRIVERS: "weakref.WeakValueDictionary[int, Driver]" = weakref.WeakValueDictionary()
"""Who last reset each environment, by its id."""


class GameRestartedError(RuntimeError):
    """StarCraft II has lost its connection, and the episode with it."""


class View(NamedTuple):
    obs: np.ndarray
    """[A, ...] float32."""
    state: np.ndarray
    legal: np.ndarray
    """[A, K] bool."""


class Result(NamedTuple):
    reward: np.ndarray
    """[A] the team's for every agent, or each agent's own."""
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def starcraft_in(env: Any) -> Any:
    """The `StarCraft2Env` that `env` is or wraps, or None."""
    while env is not None and "force_restarts" not in (own := getattr(env, "__dict__", {})):
        env = own.get("env")
    return env


def _shape(name: str, size: Any) -> tuple[int, ...]:
    return tuple(count(name, each, 0) for each in np.ravel(size).tolist())


class Driver:
    """Resets and steps one `MultiAgentEnv`, and checks what it returns against its `get_env_info()`."""

    def __init__(self, env: Any) -> None:
        if isinstance(env, type) or not all(callable(getattr(env, method, None)) for method in _METHODS):
            raise TypeError(f"Expected an instance of a PyMARL environment, with {', '.join(_METHODS)}; got {env!r}.")
        self.env, self.game, sizes = env, starcraft_in(env), env.get_env_info()
        self.agents, self.actions, self.limit = (count(n, sizes[n]) for n in ("n_agents", "n_actions", "episode_limit"))
        self.obs_shape, self.state_shape = (_shape(name, sizes[name]) for name in ("obs_shape", "state_shape"))
        if getattr(self.game, "heuristic_ai", False):
            raise ValueError("With heuristic_ai the game ignores the agents' actions, so no policy would be measured.")
        # The first SMAC, which has no capabilities, counts the time among an agent's own features and then appends it.
        if getattr(self.game, "obs_timestep_number", False) and not hasattr(self.game, "capability_config"):
            self.obs_shape = (self.obs_shape[0] + 1,)
        # EPyMARL's environments take a seed as Gymnasium's do. StarCraft II heeds one only at its launch.
        self.takes_seed = self.game is None and "seed" in inspect.signature(env.reset).parameters

    def reset(self, seed: int | None = None) -> View:
        _DRIVERS[id(self.env)] = self
        self._steps, self._is_battle = 0, False
        with self._connected():
            self.env.reset(**({"seed": seed} if self.takes_seed and seed is not None else {}))
        # Until an episode has ended, each reset of SMAC's launches another game and adds to the reward's divisor.
        if getattr(self.game, "_episode_count", None) == 0:
            self.game._episode_count = 1
        return self._view()

    def step(self, actions: np.ndarray) -> tuple[View, Result]:
        """Take a legal action [A] for every agent, living or not."""
        if _DRIVERS.get(id(self.env), self) is not self:
            raise RuntimeError(
                f"Two worlds share one {type(self.env).__name__}. Make a new one for each, as in "
                "make_marl_env(lambda: PyMARLEnv(MyEnv()))."
            )
        with self._connected():
            returned = self.env.step(np.array(actions, np.int64))
        reward, over, cut, info = self._unpacked(returned)
        if over and self._is_battle and not info:  # a restart that a wrapper has hidden
            raise self._restarted()
        self._steps, self._is_battle = self._steps + 1, "battle_won" in info
        terminated = over and not info.get("episode_limit", False)
        truncated = not terminated and (over or cut or self._steps >= self.limit)
        return self._view(), Result(reward, terminated, truncated, dict(info))

    def _unpacked(self, returned: Any) -> tuple[np.ndarray, bool, bool, Mapping[str, Any]]:
        """Rewards [A], whether the episode has ended, whether it was cut short, and the info."""
        match returned:
            case (reward, over, Mapping() as info):
                cut = False
            case (_, reward, over, cut, Mapping() as info):
                pass
            case _:
                reward = ()
        if np.size(reward) not in (1, self.agents) or any(isinstance(each, Mapping) for each in (reward, over, cut)):
            raise TypeError(
                f"step() of {type(self.env).__name__} must return (reward, over, info) or (observations, reward, "
                f"terminated, truncated, info), with the team's reward or one for each agent, not in dicts; "
                f"got {returned!r}."
            )
        rewards = np.broadcast_to(np.asarray(reward, float).ravel(), self.agents)
        return rewards, bool(np.all(over)), bool(np.all(np.logical_or(over, cut))), info

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        """SMAC answers a protocol error by launching a new game, and goes on showing the units of the old one."""
        before = getattr(self.game, "force_restarts", 0)
        try:
            yield
        finally:
            if getattr(self.game, "force_restarts", 0) != before:
                raise self._restarted()

    def _restarted(self) -> GameRestartedError:
        return GameRestartedError(
            f"StarCraft II lost its connection after {self._steps} steps of an episode, so what the episode cost is "
            "unknown. The ids smac and smacv2 take restart_as_loss=True, to count all units as lost and go on."
        )

    def _view(self) -> View:
        """Each getter is called once, in PyMARL's order, since SMACv2's `get_obs` draws random numbers."""
        state = self._read("get_state", self.state_shape)
        legal = self._read("get_avail_actions", (self.agents, self.actions)) != 0
        return View(self._read("get_obs", (self.agents, *self.obs_shape)), state, legal)

    def _read(self, method: str, shape: tuple[int, ...]) -> np.ndarray:
        values = np.array(getattr(self.env, method)(), np.float32)
        if values.shape != shape:
            raise ValueError(
                f"{method}() of {type(self.env).__name__} gave the shape {values.shape}, where get_env_info() "
                f"promises {shape}."
            )
        return values
