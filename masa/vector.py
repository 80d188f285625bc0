"""A stack as a SuperSuit vector environment, for trainers that are not ours."""

import functools
import multiprocessing.util
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper
from supersuit.vector import ConcatVecEnv, MarkovVectorEnv, ProcConcatVec

from masa.adapters.padding import padded
from masa.core.batched import ByAgent
from masa.core.checks import count, one_of, suggests_keywords
from masa.core.seeds import checked_seed, episode_seeds

_RESULTS = "constraint_episode_metrics"


@suggests_keywords
def to_vector_env(
    env: ParallelEnv | Callable[[], ParallelEnv],
    copies: int,
    *,
    seed: int = 0,
    num_cpus: int = 0,
    base_class: str = "gymnasium",
) -> Any:
    """Copies of `env` that reset themselves, with a row for each agent of each copy. `env` is left as it is.

    Unlike agents are padded to one space. An agent that has left, or is yet to join, has a blank row until its copy's
    episode ends. At that step every row's info holds `constraint_episode_metrics`.

    Args:
        env: A stack, or a function that makes one where it cannot be pickled.
        copies: Row `copy * len(env.possible_agents) + agent` belongs to that agent of that copy.
        seed: Fixes every episode of every copy. `reset(seed=...)` starts again from another.
        num_cpus: From 2, the number of worker processes. It does not change the episodes.
        base_class: `"gymnasium"` or `"stable_baselines3"`.
    """
    copies, seed = count("copies", copies), checked_seed(seed)
    workers = min(count("num_cpus", num_cpus, 0), copies)
    base_class = one_of("base_class", base_class, ["gymnasium", "stable_baselines3"])
    adapt = _for_stable_baselines() if base_class == "stable_baselines3" else None
    make = env if callable(env) else _cloner(env)
    makers = [functools.partial(_rows, make, index, copies, seed) for index in range(copies)]
    if workers < 2:
        vector = _InProcess(makers)
    else:
        example = makers[0]()
        example.close()
        shares = [makers[copies * worker // workers : copies * (worker + 1) // workers] for worker in range(workers)]
        vector = _InWorkers(
            [functools.partial(_closed_at_exit, share) for share in shares],
            *(example.observation_space, example.action_space, example.num_envs * copies, example.metadata),
        )
        vector.first_rows = [example.num_envs * (copies * worker // workers) for worker in range(workers)]
        vector.render_mode = example.render_mode
    return vector if adapt is None else adapt(vector)


def _closed_at_exit(makers: list[Any]) -> ConcatVecEnv:
    """One worker's copies. SuperSuit's worker does not understand its parent's request to close them, and just ends."""
    copies = ConcatVecEnv(makers)
    multiprocessing.util.Finalize(None, copies.close, exitpriority=0)
    return copies


def _for_stable_baselines() -> Any:
    try:
        from supersuit.vector.sb3_vector_wrapper import SB3VecEnvWrapper
    except ImportError as error:
        raise RuntimeError("base_class='stable_baselines3' needs `pip install stable-baselines3`.") from error
    return SB3VecEnvWrapper


def _cloner(env: Any) -> Callable[[], Any]:
    # Unlike deepcopy, cloudpickle copies closures, so a label_fn that reads the environment reads its own copy.
    try:
        return functools.partial(cloudpickle.loads, cloudpickle.dumps(env))
    except Exception as error:
        raise TypeError(f"{env} cannot be copied ({error}). Pass a function that makes it.") from error


def _rows(make: Callable[[], Any], index: int, copies: int, seed: int) -> MarkovVectorEnv:
    env = make()
    if not isinstance(env, ParallelEnv):
        raise TypeError(f"Expected a ParallelEnv, such as make_marl_env('chicken_matrix'), not {env!r}.")
    return MarkovVectorEnv(_Copy(padded(env), index, copies, seed))


def _blank(space: spaces.Space, key: Any = None) -> Any:
    """The observation nearest to zero. Its action mask allows everything, since trainers cannot sample from nothing."""
    if isinstance(space, spaces.Dict):
        return {name: _blank(part, name) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_blank(part, key) for part in space.spaces)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.start
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise TypeError(f"A vector environment holds arrays, not {space}. Wrap the stack to drop or encode that part.")
    blank = np.full(space.shape, key == "action_mask", space.dtype)
    return blank.clip(space.low, space.high) if isinstance(space, spaces.Box) else blank


class _Copy(BaseParallelWrapper):
    """One copy, which has its own list of episodes and shows all agents from the start of each to its end."""

    def __init__(self, env: Any, index: int, copies: int, seed: int) -> None:
        self.env, self._index, self._copies, self._seed, self._episode = env, index, copies, seed, 0
        self.possible_agents = self.agents = list(env.possible_agents)
        self.metadata, self.render_mode = getattr(env, "metadata", {}), getattr(env, "render_mode", None)
        self._blanks = dict.fromkeys(self.agents, _blank(env.observation_space(self.agents[0])))
        self._options: Any = None

    @property
    def unwrapped(self) -> ParallelEnv:
        return self  # SuperSuit reads `render_mode` here, which the user's environment may lack

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        """`options` is what `_Seeded.reset` sends, or None between episodes."""
        if options is not None:
            self._options = options["options"]
            if options["seed"] is not None:
                self._seed, self._episode = options["seed"], 0
        episode = episode_seeds(self._seed, [self._episode * self._copies + self._index], training=True).item()
        self._episode += 1
        observations, infos = self.env.reset(seed=episode, options=self._options)
        return self._filled(observations), self._infos(infos)

    def _filled(self, observations: ByAgent) -> ByAgent:
        return {agent: observations.get(agent, blank) for agent, blank in self._blanks.items()}

    def _infos(self, given: ByAgent) -> ByAgent:
        """An info for every row. If one has an action mask all do, so that trainers can stack them."""
        infos = {agent: dict(given.get(agent) or {}) for agent in self.agents}
        masks = [info["action_mask"] for info in infos.values() if isinstance(info.get("action_mask"), np.ndarray)]
        for info in infos.values() if masks else ():
            info.setdefault("action_mask", np.ones_like(masks[0]))
        return infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        acting = {agent: actions[agent] for agent in self.env.agents}
        observations, rewards, terminations, truncations, infos = self.env.step(acting)
        infos = self._infos(infos)
        over = all(terminations.get(agent) or truncations.get(agent) for agent in self.env.agents)
        # Whoever left earlier has no future to bootstrap from, however it left.
        cut = {agent: bool(over and truncations.get(agent) and not terminations.get(agent)) for agent in self.agents}
        if over:
            results = next((info[_RESULTS] for info in infos.values() if _RESULTS in info), None)
            for agent, info in infos.items():
                info["TimeLimit.truncated"] = cut[agent]  # how Stable-Baselines3 tells the two endings apart
                if results is not None:
                    info[_RESULTS] = dict(results)
        return self._filled(observations), rewards, {agent: over and not cut[agent] for agent in cut}, cut, infos


class _Seeded:
    """What SuperSuit's vector environments lack: a seed that reaches every copy, and what its SB3 wrapper calls."""

    num_envs: int
    _next_seed: int | None = None

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Start again from `seed` at the next reset."""
        self._next_seed = None if seed is None else checked_seed(seed)
        return [self._next_seed] * self.num_envs

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        seed, self._next_seed = self._next_seed if seed is None else checked_seed(seed), None
        # SuperSuit adds both a worker's and a copy's number to a seed, which gives several copies the same one.
        return super().reset(options={"seed": seed, "options": options})  # type: ignore[misc]

    def get_attr(self, name: str) -> Any:
        if name != "render_mode":
            raise AttributeError(f"The attribute {name!r} of the copies cannot be read. Put the value in their infos.")
        return getattr(self, name)


class _InProcess(_Seeded, ConcatVecEnv):
    def step(self, actions: Any) -> tuple[Any, ...]:
        observations, rewards, terminations, truncations, infos = super().step(actions)
        # SuperSuit's flags are uint8, which select the wrong rows when trainers index with them.
        return observations, rewards, terminations.astype(bool), truncations.astype(bool), infos


class _InWorkers(_Seeded, ProcConcatVec):
    first_rows: list[int]
    """Where each worker's rows begin."""

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        observations, by_worker = super().reset(seed, options)
        # SuperSuit leaves these infos in the form in which the workers sent them.
        infos: list[Any] = [{} for _ in range(self.num_envs)]
        for first, sent in zip(self.first_rows, by_worker, strict=True):
            for row, info in sent:
                infos[first + row] = info
        return observations, infos
