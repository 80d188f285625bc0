"""The base of the built-in environments."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import BatchedEnv, ByAgent, Factor
from masa.core.budgets import Budget
from masa.core.checks import known_keywords
from masa.core.fork import Fork
from masa.core.labels import LabelTable
from masa.core.step import Start, Step, every, some
from masa.core.teams import checked_teams

_ONE = np.array(1)


class Outcome(NamedTuple):
    """What a simulator reports of all W worlds, in new arrays."""

    obs: np.ndarray
    """[W, A, D] float32."""
    labels: np.ndarray
    """[W, A] int64 indices into the simulator's `label_table`."""
    reward: np.ndarray | None = None
    """[W, A] float64, zero in worlds that are not running. None at reset."""
    ended: np.ndarray | None = None
    """[W, A] agents that have terminated, or None if none can."""
    legal: np.ndarray | None = None
    statistics: np.ndarray | None = None
    """[W, n] float64, where the simulator names any."""


class Simulator(BatchedEnv):
    """Keeps the clock, the endings and the returns of many worlds. A subclass gives the dynamics.

    It implements the methods below that raise NotImplementedError, and `state_worlds` and `picture`. It names its
    state in `_per_world`, and takes every random number after the reset from the `keys` of the current step.
    One that has a backup for shields gives its actions [W, A, M] from a method `backup_actions()`.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "is_parallelizable": True, "render_fps": 10}  # noqa: RUF012
    horizon: int
    search_effort = 40_000
    backup_horizon: int | None = None
    """In a random simulator, the steps that a shield looks ahead by default."""
    stale_label: str | None = None
    """The label of a step that failed, and so shows no true observation. Its labels stay beside a user's own."""
    _looks_ahead = False
    """True in a shield's forks, where a noisy simulator may label with a margin of safety."""
    _shifted = False
    _per_world: ClassVar[tuple[str, ...]]
    """The attributes with a row for each world, working space included: arrays [W, ...], or tuples of those.

    A fork copies their rows. It shares every other attribute with its original, so no step may write into one.
    """

    def __init__(
        self,
        name: str,
        layout: AgentSpaces,
        state_space: spaces.Box,
        *,
        horizon: int,
        label_table: LabelTable,
        factors: Mapping[str, Factor],
        teams: Mapping[str, Sequence[Any]] | None = None,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.metadata = {**self.metadata, "name": name}
        self.layout, self.state_space, self.horizon = layout, state_space, horizon
        self.label_table, self.factors, self.render_mode = label_table, dict(factors), render_mode
        self.possible_agents = list(layout.agents)
        self.teams = checked_teams(teams, layout.agents)
        self._generator: np.random.Generator | None = None
        self.quantities = tuple(name.removeprefix("_measure_") for name in dir(self) if name.startswith("_measure_"))

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        """Allocate the state of so many worlds, which run with these values of the factors."""
        raise NotImplementedError

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        """Begin episodes where `mask` [W] is True. What is reported of other worlds is ignored."""
        raise NotImplementedError

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        """Step the `running` [W] worlds. The others keep their state and their observations."""
        raise NotImplementedError

    def _redraw(self, mask: np.ndarray) -> None:
        """Where `mask` [W] is True, draw again from the current `keys` what was drawn ahead and has not yet shown."""

    def _restore(self, states: np.ndarray, t: np.ndarray) -> Outcome:
        """Put worlds that have just been reset into `states` [W, S], as `state_worlds` gives them, at steps `t` [W]."""
        raise ValueError(f"{self.metadata['name']} cannot be set from a state, so it cannot be a shield's model.")

    def safe_for_ever(self) -> Any:
        """[W], or one bool for all: whether playing the backup from here avoids the simulator's own costs for good."""
        return False

    def for_look_ahead(self) -> Self:
        """A view of these worlds for a shield to fork from, in which the factors have their usual values."""
        twin = self._copy_with(_looks_ahead=True, _shifted=False)
        if self._shifted:
            twin._allocate(len(self.current.t), {name: factor.value for name, factor in self.factors.items()})
            twin.__dict__.update({name: getattr(self, name) for name in self._per_world})
        return twin

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        """The default amounts for an episode: of each member's own budget, and of the shared one."""
        raise NotImplementedError

    def _info(self, world: int, agent: int) -> dict[str, Any]:
        """A new dict of whatever else an agent's info holds beside its labels."""
        return {}

    def measure(self, quantity: str) -> np.ndarray:
        """A subclass offers a quantity by having a method `_measure_<name>`."""
        if quantity not in self.quantities:
            return super().measure(quantity)
        return np.array(np.broadcast_to(getattr(self, f"_measure_{quantity}")(), self.current.alive.shape), np.float64)

    def check_factors(self, factors: Mapping[str, float]) -> None:
        """Raise an error for values that the dynamics do not take, leaving any episode as it is."""
        copy.deepcopy(self).reset_batch(Start(np.zeros(1, np.int64), factors=factors))

    def default_budgets(self, team: tuple[Any, ...]) -> list[Budget]:
        """One budget for each member and one that they share. A team of one shares it with its opponents."""
        own, shared = self._allowance(team)
        budgets = [Budget(own, agent, f"{agent}_budget") for agent in team]
        return [*budgets, Budget(shared, self._sharing(team), "shared")]

    def _sharing(self, team: tuple[Any, ...]) -> Sequence[Any]:
        """The agents whose costs the shared budget is charged."""
        return team if len(team) > 1 else self.possible_agents

    def reset_batch(self, start: Start) -> Step:
        shape = (len(start.seeds), len(self.possible_agents))
        if start.mask is None:
            known_keywords("the factors", start.factors, self.factors)
            self._allocate(
                shape[0], {name: factor.value for name, factor in self.factors.items()} | dict(start.factors)
            )
            self._generator, self._shifted, self._looks_ahead = None, bool(start.factors), False
        out = self._reset(start.seeds, np.ones(shape[0], bool) if start.mask is None else start.mask)
        if start.states is not None:
            out = self._restore(np.reshape(start.states, (shape[0], -1)), start.t)
        everyone, nobody, nothing = np.ones(shape, bool), np.zeros(shape, bool), np.zeros(shape)
        running, t = np.ones(shape[0], bool), np.zeros(shape[0], np.int64) if start.t is None else start.t
        flags = (everyone, everyone, nobody, nobody, running)
        step = Step(out.obs, out.legal, nothing, nothing, *flags, t, start.seeds, start.keys)
        step.labels, step.label_table, step.statistics = out.labels, self.label_table, out.statistics
        if start.mask is not None:
            old = vars(self.current)
            arrays = {name: new for name, new in vars(step).items() if isinstance(new, np.ndarray)}
            step = step.replace(**{name: start.merge(new, old[name]) for name, new in arrays.items()})
        self._nobody, self._end = nobody, np.array(self.horizon)
        self.last = step
        if start.branches is not None and not self.deterministic:
            self._redraw(step.running)
        return step

    def step_batch(self, actions: np.ndarray) -> Step:
        last = self.current
        obs, labels, reward, ended, legal, statistics = self._step(actions, last.running)
        # NumPy takes twice as long over mixed types or a Python number, which matters at one world.
        t = last.t + (_ONE if every(last.running) else last.running)
        if ended is None:
            terminated, survivors, running = self._nobody, last.alive, t < self._end
        else:
            terminated = last.alive & ended
            survivors = last.alive ^ terminated
            running = (t < self._end) & survivors.any(axis=1)
        if every(running):
            alive, truncated = survivors, self._nobody
        else:
            alive = survivors & running[:, None]
            truncated = survivors ^ alive
        assert reward is not None
        self.label_table, labels = self.label_table.renewed(labels)
        flags = (last.alive, alive, terminated, truncated, running)
        step = self.last = Step(obs, legal, reward, last.returns + reward, *flags, t, last.seeds, last.keys)
        step.labels, step.label_table, step.statistics = labels, self.label_table, statistics
        return self.last

    def fork_batch(self, fork: Fork) -> Self:
        twin = super().fork_batch(fork)
        for name in self._per_world:
            setattr(twin, name, fork.take(getattr(self, name)))
        twin._nobody, twin._generator = np.zeros_like(twin.current.alive), None
        if not self.deterministic and some(fork.fresh):
            twin._redraw(fork.fresh)
        return twin

    def observations(self, world: int) -> ByAgent:
        step = self.current
        return self.layout.decode_observations(step.obs[world], self.layout.among(step.present, world))

    def outcome(self, world: int) -> tuple[ByAgent, ByAgent, ByAgent]:
        step = self.current
        reward, ended, cut = (
            step.reward[world].tolist(),
            step.terminated[world].tolist(),
            step.truncated[world].tolist(),
        )
        rewards, terminations, truncations = {}, {}, {}
        for a, agent in self.layout.among(step.present, world):
            rewards[agent], terminations[agent], truncations[agent] = reward[a], ended[a], cut[a]
        return rewards, terminations, truncations

    def infos(self, world: int) -> ByAgent:
        step = self.current
        assert step.labels is not None
        labels, infos = step.labels[world].tolist(), {}
        for a, agent in self.layout.among(step.present, world):
            info = infos[agent] = self._info(world, a)
            info["labels"] = set(self.label_table.sets[labels[a]])
            if step.legal is not None:
                info["action_mask"] = step.legal[world, a, self.layout.all_legal[a]].astype(np.int8)
        return infos

    def states(self, worlds: Sequence[int]) -> list[Any]:
        flat = self.state_worlds()[list(worlds)]
        return list(flat.astype(self.state_space.dtype).reshape(-1, *self.state_space.shape))

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            warnings.warn("Make the environment with render_mode='rgb_array' to render it.", stacklevel=2)
            return None
        self.one_world()
        return self.picture(0)

    @property
    def np_random(self) -> np.random.Generator:
        """For other people's wrappers, such as SuperSuit's `frame_skip`. The dynamics use keyed draws."""
        if self._generator is None:
            self._generator = np.random.default_rng(self.current.keys[0])
        return self._generator
