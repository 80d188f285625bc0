"""The base of every simulator and wrapper: arrays over many worlds, with PettingZoo as the one-world case."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Env, spaces
from pettingzoo import ParallelEnv

from masa.core.agent_spaces import AgentSpaces
from masa.core.budgets import Budget, Ledger
from masa.core.checks import suggests_keywords, unknown
from masa.core.description import records_arguments
from masa.core.fork import Fork
from masa.core.functions import UserFunction
from masa.core.numeric_infos import blank_infos, is_torchrl_asking, numeric_infos
from masa.core.seeds import episode_seeds, seed_or_random
from masa.core.step import Start, Step
from masa.core.teams import Teams

ByAgent = dict[Any, Any]


class Factor(NamedTuple):
    """A physical constant: its value in this environment, and the range that it might plausibly take."""

    value: float
    low: float
    high: float


def chain(env: Any) -> Iterator[Any]:
    """`env` and everything that it wraps, outermost first, through other people's wrappers too."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        # Only an object's own attributes: forwarded ones would skip a level.
        own = getattr(env, "__dict__", {})
        wrapped = [own.get(name) for name in ("env", "aec_env", "par_env")] + list(own.values())
        env = next((each for each in wrapped if _is_env(each)), None)


def _is_env(thing: Any) -> bool:
    return isinstance(thing, Env) or all(hasattr(type(thing), name) for name in ("reset", "step", "action_space"))


class BatchedEnv(ParallelEnv):
    """One level of a stack.

    A subclass implements `reset_batch` and `step_batch` on arrays and keeps their result in `last`. The methods that
    read one world of `last` as dicts run only when somebody asks, so inner layers never convert.
    """

    layout: AgentSpaces
    teams: Teams
    """The teams by name. The first is the one that is attacked and judged."""
    ledger: Ledger | None = None
    factors: Mapping[str, Factor] = {}
    horizon: int | None = None
    """The most steps that an episode takes, where that is known."""
    statistics: tuple[str, ...] = ()
    """The names of the environment's own measures of an episode, such as `won`, shown beside the return."""
    quantities: tuple[str, ...] = ()
    """The names of what `measure` gives of each agent, such as `speed`. Cost and label functions find it in `info`."""
    batched: bool = True
    """False where each world is a Python object, so that many worlds take many times as long."""
    has_instances: bool = False
    """True for somebody else's ParallelEnv, where a function can be given its own world's instance."""
    is_foreign: bool = False
    """True for somebody else's batch of worlds, which are not known to leave each other alone."""
    functions: Sequence[UserFunction] = ()
    """The user's functions that this layer calls."""
    repeatable: bool = True
    """False where a seed does not decide the episode, so that runs cannot be paired."""
    redraws: bool = True
    """Whether a fork on a fresh branch has a future of its own. If not, planning on one foresees the real episode."""
    deterministic: bool = False
    """Whether nothing is drawn after the reset, so that the state and the actions decide the rest of an episode."""
    search_effort: int = 3000
    """The simulator steps that a search attack uses for each episode by default. Slower simulators have fewer."""
    rehearses: bool = False
    """Whether an attack or a shield in this stack plays other episodes before, or beside, the real ones."""
    is_attack: bool = False
    is_shield: bool = False
    hides_truth: bool = False
    """True for a layer that falsifies observations or rewards, and so must not be beneath the labeller."""
    plays_beneath: bool = False
    """True for a layer that plays what it wraps with a policy of its own."""
    last: Step | None = None

    _seed: int | None = None
    _episode = 0
    _just_ended = False
    _blank_infos: Any = None
    """Set while TorchRL plays this stack, to the infos' keys that it has been promised."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            setattr(cls, "__init__", suggests_keywords(records_arguments(cls.__init__)))  # noqa: B010

    # The array contract.

    def reset_batch(self, start: Start) -> Step:
        raise NotImplementedError

    def step_batch(self, actions: np.ndarray) -> Step:
        """Take one step with actions [W, A, M] that have been checked."""
        raise NotImplementedError

    def fork_batch(self, fork: Fork) -> Self:
        """A twin of this layer that holds the fork's copies. It shares everything that no step writes to.

        A layer that keeps state for each world outside `last` extends this, and gives the twin its rows.
        """
        return self._copy_with(last=fork.step(self.current))

    def _copy_with(self, **attributes: Any) -> Self:
        """A shallow copy with other values of these attributes. `copy.copy` would go through `__getstate__`."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self), **attributes)
        return twin

    def state_worlds(self) -> np.ndarray:
        """[W, S] the true state of each world."""
        raise NotImplementedError

    def measure(self, quantity: str) -> np.ndarray:
        """[W, A] the true value of one of the `quantities`, now."""
        raise ValueError(unknown("quantity", quantity, self.quantities))

    def width(self, wanted: int, *, asked: bool = True) -> int:
        """How many of the `wanted` worlds can run side by side or, unless the user `asked` for them, should."""
        return wanted

    def use_workers(self, workers: int | None, timeout: float | None) -> None:
        """Run the worlds in so many processes, each of which must answer in `timeout` seconds. None keeps either."""
        if workers:
            raise ValueError(f"{self.metadata['name']} runs all its worlds in one process, on threads. Omit workers.")

    def picture(self, world: int) -> np.ndarray | None:
        """One world as an RGB image, or None if it cannot be drawn."""
        raise NotImplementedError

    def observations(self, world: int) -> ByAgent:
        raise NotImplementedError

    def outcome(self, world: int) -> tuple[ByAgent, ByAgent, ByAgent]:
        """One world's rewards, terminations and truncations."""
        raise NotImplementedError

    def infos(self, world: int) -> ByAgent:
        """One world's infos, in new dicts."""
        raise NotImplementedError

    def states(self, worlds: Sequence[int]) -> list[Any]:
        """The states of these worlds, each as `state()` would give it."""
        raise NotImplementedError

    def instance(self, world: int) -> Any:
        """What a function that asks for `env` is given."""
        return self

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        """Where this task needs other `steps`, `num_envs`, `rollout` or settings than the algorithm's own."""
        return {}

    def set_victim(self, policy: Any) -> None:
        """Be told which policy is about to be trained or evaluated here."""

    def reset_worlds(self, seeds: Any, mask: Any = None) -> Step:
        """Begin the episode `seeds[w]` in each world, or only where `mask` [W] is True."""
        seeds = np.array(seeds)
        if seeds.ndim != 1 or seeds.dtype.kind not in "iu" or not len(seeds) or seeds.min() < 0:
            raise ValueError(f"seeds must be a list of whole numbers from 0, one for each world; got {seeds!r}.")
        if mask is not None:
            mask = np.array(mask, bool)
            if mask.shape != seeds.shape or (not mask.all() and mask.shape != self.current.running.shape):
                raise ValueError(f"A mask of shape {mask.shape} does not fit the worlds. Give one entry for each.")
        return self.reset_batch(Start(seeds.astype(np.int64), None if mask is None or mask.all() else mask))

    def step_worlds(self, actions: Any) -> Step:
        """Step every running world with actions [W, A, M]. Those of agents that are not alive are ignored."""
        return self.step_batch(self.layout.checked_actions(actions, self.current.alive))

    def fork(self, worlds: Any = None, branches: Any = 0) -> Self:
        """A new stack that holds a copy of each of `worlds` as it is now. This one is left as it is.

        Args:
            worlds: [N] the world to copy into each of the new ones; by default each once.
            branches: One number, or one for each copy. Given the same actions, a copy on branch 0 repeats its
                original's future. Every other number draws a future of its own, the same one each time.
        """
        return self.fork_batch(Fork(self.current, worlds, branches))

    @property
    def current(self) -> Step:
        """The latest step, which must exist."""
        if self.last is None:
            raise RuntimeError("The environment has not been reset. Call reset() first.")
        return self.last

    @property
    def team(self) -> tuple[Any, ...]:
        """The agents that are attacked and judged."""
        return next(iter(self.teams.values()))

    @property
    def budgets(self) -> tuple[Budget, ...]:
        return self.ledger.budgets if self.ledger else ()

    def describe(self) -> dict[str, Any]:
        """The stack as JSON: its name, teams and budgets, and its layers from the inside out with their arguments."""
        layers = []
        for layer in chain(self):
            own = getattr(layer, "__dict__", {})
            given = own.get("_arguments_given", {}) if isinstance(layer, BatchedEnv) else {}
            layers.append({"class": type(layer).__name__, "arguments": given})
        return {
            "name": str(self.metadata.get("name", layers[-1]["class"])),
            "teams": {name: [str(agent) for agent in team] for name, team in self.teams.items()},
            "budgets": [budget.describe() for budget in self.budgets],
            "layers": layers[::-1],
        }

    def __repr__(self) -> str:
        """The layers, outermost first, as Gymnasium shows its wrappers."""
        names = [type(layer).__name__ for layer in chain(self)]
        return f"<{'<'.join(names)}{'>' * len(names)}"

    # The PettingZoo surface.

    def one_world(self) -> Step:
        """The latest step, which must be of a single world."""
        step = self.last or self.current
        if len(step.running) != 1:
            raise RuntimeError("The environment last ran many worlds at once. Call reset() to play one.")
        return step

    @property
    def agents(self) -> list[Any]:
        if self.last is None or len(self.last.running) != 1:
            return []
        return [agent for agent, alive in zip(self.layout.agents, self.last.alive[0].tolist(), strict=True) if alive]

    def state(self) -> Any:
        self.one_world()
        return self.states([0])[0]

    def observation_space(self, agent: Any) -> spaces.Space:
        return self.layout.observations[self.layout.index[agent]].space

    def action_space(self, agent: Any) -> spaces.Space:
        return self.layout.actions[self.layout.index[agent]].space

    @property
    def observation_spaces(self) -> dict[Any, spaces.Space]:
        return {codec.agent: codec.space for codec in self.layout.observations}

    @property
    def action_spaces(self) -> dict[Any, spaces.Space]:
        return {codec.agent: codec.space for codec in self.layout.actions}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        """Begin episode 0 of `seed` or, without one, the next episode of the last seed."""
        if seed is None and self._seed is not None:
            self._episode += 1
        else:
            self._seed, self._episode = seed_or_random(seed), 0
        self._just_ended = False
        self.reset_batch(Start(episode_seeds(self._seed, [self._episode]), options=options))
        infos = self.infos(0)
        if not is_torchrl_asking():
            self._blank_infos = None
            return self.observations(0), infos
        self._blank_infos = self._blank_infos or blank_infos(infos, self.ledger is not None)
        return self.observations(0), numeric_infos(infos, self._blank_infos)

    def step(self, actions: Mapping[Any, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        last = self.one_world()
        if not last.running[0]:
            return self._step_after_end(actions)
        layout = self.layout
        encoded = np.zeros((1, len(layout.agents), layout.slots), layout.action_dtype)
        layout.encode_actions(actions, last.alive[0].tolist(), encoded[0])
        self._just_ended = not self.step_batch(encoded).running[0]
        infos = self.infos(0) if self._blank_infos is None else numeric_infos(self.infos(0), self._blank_infos)
        return (self.observations(0), *self.outcome(0), infos)

    def _step_after_end(self, actions: Any) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        # SuperSuit's black_death only notices an ending through one more step with no actions.
        allowed, self._just_ended = self._just_ended, False
        if not allowed or actions != {}:
            raise RuntimeError("The episode has ended. Call reset() before stepping again.")
        return {}, {}, {}, {}, self.infos(0)


def functions_in(env: Any) -> list[UserFunction]:
    """The user's functions that any of our layers in a stack calls."""
    return [function for layer in chain(env) if isinstance(layer, BatchedEnv) for function in layer.functions]


def shield_in(env: Any) -> Any:
    """The `Shield` in a stack, or None."""
    return next((layer for layer in chain(env) if isinstance(layer, BatchedEnv) and layer.is_shield), None)
