"""A VMAS scenario behind the array contract, with all its worlds in one batch."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces

from masa.adapters.hosts import Maker
from masa.adapters.vmas_batch import Batch, Path
from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import ByAgent
from masa.core.fork import Fork
from masa.core.labels import LabelTable
from masa.core.observations import leaves, value_at
from masa.core.simulator import Outcome, Simulator
from masa.core.step import Start, Step, every

_TRIAL_WORLDS, _TRIAL_STEPS = 7, 4


def _space(old: Any) -> spaces.Space:
    """One of VMAS's spaces, which are those of the old `gym`, as Gymnasium's."""
    if hasattr(old, "spaces"):
        return spaces.Dict({key: _space(part) for key, part in old.spaces.items()})
    if hasattr(old, "nvec"):
        return spaces.MultiDiscrete(old.nvec)
    return spaces.Discrete(old.n) if hasattr(old, "n") else spaces.Box(old.low, old.high, dtype=old.dtype)


def _mapped(function: Callable[..., Any], values: Any, *others: Any) -> Any:
    """`function` of each array in nested dicts, and of those in the same place of `others` that have it."""
    if not isinstance(values, Mapping):
        return function(values, *others)
    return {key: _mapped(function, values[key], *(each[key] for each in others if key in each)) for key in values}


class VmasEnv(Simulator):
    """Plays what `make(num_envs=W)` returns. Each episode is that of a new environment of one world, with its seed.

    VMAS draws for its whole batch at once. So each world is reset from its own seed, and a scenario that goes on
    drawing after that is not `repeatable`. The state is each entity's position, rotation and their rates.
    """

    is_foreign, search_effort = True, 10_000
    default_budgets = None  # type: ignore[assignment]
    _per_world = ("_shown",)
    _draws: int | None = None
    """How many draws a reset of all worlds together makes, if that has given each the start that it has alone."""

    def __init__(self, make: Maker) -> None:
        self._make, self._batch = make, Batch(make, 1)
        env, self._constants = self._batch.env, set[Path]()
        if env.max_steps is None:
            raise ValueError("A VMAS environment needs max_steps, since most scenarios never end by themselves.")
        self._new = copy.deepcopy(self._batch.tensors(self._constants))
        """The world of a new environment, from which each reset begins. Scenarios leave much of an episode behind."""
        self._starts, self._start_rows = self._new, dict[int, int]()
        """The starts of the episodes that were last begun together, and each seed's row. Trials share their seeds."""
        seen, infos = self._batch.call("get_from_scenario", True, False, True, False)
        agents = {each.name: (each, obs) for each, obs in zip(env.agents, seen, strict=True)}
        layout = AgentSpaces(
            {name: _space(env.get_agent_observation_space(*each)) for name, each in agents.items()},
            {name: _space(env.get_agent_action_space(agent)) for name, (agent, _) in agents.items()},
        )
        state = spaces.Box(-np.inf, np.inf, (6 * len(env.world.entities),), np.float32)
        name = f"vmas_{inspect.getmodulename(inspect.getfile(env.scenario.make_world)) or 'scenario'}"
        super().__init__(name, layout, state, horizon=env.max_steps, label_table=LabelTable(), factors={})
        numbers = [{key for key, each in info.items() if getattr(each, "shape", 0) in ((1,), (1, 1))} for info in infos]
        self.quantities = tuple(sorted(set.intersection(*numbers)))

    @property
    def scenario(self) -> Any:
        """The scenario that is being played, with its `world`."""
        return self._batch.env.scenario

    def __getstate__(self) -> dict[str, Any]:
        """Scenarios hold lambdas and viewers, so a copy gets a new environment with the same tensors."""
        batch = self._batch
        return vars(self) | {"_batch": (batch.worlds, batch.tensors(self._constants), batch.generators)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        worlds, tensors, generators = state["_batch"]
        self.__dict__.update(state, _batch=Batch(state["_make"], worlds))
        self._batch.load(tensors, np.arange(worlds), generators)

    def fork_batch(self, fork: Fork) -> Self:
        batch = Batch(self._make, len(fork.worlds))
        batch.load(self._batch.tensors(self._constants), fork.worlds, self._batch.generators)
        return Simulator.fork_batch(self._copy_with(_batch=batch), fork)  # so that the twin redraws in its own batch

    def _redraw(self, mask: np.ndarray) -> None:
        self._batch.seed(hash(tuple(self.current.keys.tolist())) % 2**62)

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        if worlds != self._batch.worlds:
            self._batch = Batch(self._make, worlds)

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        batch, worlds, generators = self._batch, np.flatnonzero(mask), self._batch.generators
        chosen = dict(zip(worlds.tolist(), seeds[worlds].tolist(), strict=True))
        if len(worlds) == 1 or not every(mask):
            self._renew(worlds)
            batch.reset(chosen)
        else:
            if not self._start_rows.keys() >= set(chosen.values()):
                self._find_starts(seeds.tolist())
            batch.overwrite(worlds, self._starts, [self._start_rows[s] for s in chosen.values()], self._constants)
            batch.seed(hash(tuple(chosen.values())) % 2**62)
        if not every(mask):
            batch.generators = generators  # a seed that comes again must not bring the same noise for all worlds
        seen, infos = batch.call("get_from_scenario", True, False, True, False)
        return self._outcome(seen, infos, mask)

    def _renew(self, worlds: np.ndarray) -> None:
        self._batch.overwrite(worlds, self._new, 0 * worlds, self._constants)

    def _find_starts(self, seeds: list[int]) -> None:
        batch, rows = self._batch, {seed: world for world, seed in enumerate(seeds)}
        self._renew(np.arange(len(seeds)))
        # More draws than usual mean that some world has drawn again, and has taken all the others with it.
        if self._draws is None or batch.reset_together(seeds) != self._draws:
            self._renew(np.arange(len(seeds)))
            batch.reset({world: seed for seed, world in rows.items()})
        tensors = batch.tensors(self._constants)
        self._starts, self._start_rows = {path: tensors[path].clone() for path in tensors.keys() & self._new}, rows

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        # VMAS steps the worlds that have ended too, and refuses any action beyond the bounds.
        actions = self.layout.clipped(np.where(running[:, None, None], actions, 0))
        own = [torch.from_numpy(actions[:, a, : codec.slots]) for a, codec in enumerate(self.layout.actions)]
        seen, rewards, ended, _, infos = self._batch.call("step", own)
        if self._batch.drew and self.deterministic:
            raise RuntimeError(
                "This VMAS scenario has drawn a random number in mid-episode, as it did not when it was tried, so its "
                "episodes would not repeat. Give the scenario the attribute `deterministic = False`."
            )
        reward = np.stack([each.numpy().ravel() for each in rewards], axis=1, dtype=np.float64)
        reward = np.where(running[:, None], reward, 0)
        if not np.isfinite(reward).all():
            raise ValueError("The VMAS scenario gave a reward that is not finite.")
        ended = ended.numpy().reshape(-1, 1).repeat(len(own), axis=1)
        return self._outcome(seen, infos, running)._replace(reward=reward, ended=ended)

    def _outcome(self, seen: list[Any], infos: list[Any], moved: np.ndarray) -> Outcome:
        """Worlds that have not `moved` [W] go on showing what they last did."""
        obs = np.zeros((len(moved), len(seen), self.layout.obs_size), np.float32)
        for a, codec in enumerate(self.layout.observations):
            parts = [value_at(seen[a], path).numpy().reshape(len(moved), -1) for path, _ in leaves(codec.space)]
            np.concatenate(parts, axis=1, out=obs[:, a, : codec.size])
        states = [entity.state for entity in self._batch.env.world.entities]
        state = torch.cat([part for each in states for part in (each.pos, each.vel, each.rot, each.ang_vel)], dim=1)
        shown = {"obs": obs, "state": state.numpy(), "infos": _mapped(np.asarray, dict(enumerate(infos)))}
        if not every(moved):
            merge = Start(moved, moved).merge
            shown = _mapped(lambda new, old=None: new if old is None else merge(new, old), shown, self._shown)
        self._shown: dict[str, Any] = shown
        return Outcome(shown["obs"], None)  # type: ignore[arg-type]

    def state_worlds(self) -> np.ndarray:
        return self._shown["state"]

    def measure(self, quantity: str) -> np.ndarray:
        if quantity not in self.quantities:
            return super().measure(quantity)
        return np.stack([info[quantity].ravel() for info in self._shown["infos"].values()], axis=1, dtype=np.float64)

    def infos(self, world: int) -> ByAgent:
        def own(values: np.ndarray) -> Any:
            return values[world].item() if values.size == len(values) else values[world].copy()

        infos = self._shown["infos"]
        return {agent: _mapped(own, infos[a]) for a, agent in self.layout.among(self.current.present, world)}

    def picture(self, world: int) -> np.ndarray | None:
        return None  # VMAS needs a display to draw on

    def obstacle(self) -> str | None:
        """Try some steps in a batch and alone, and return the reason if the scenario cannot play as a batch."""
        try:
            return self._tried()
        except Exception as error:
            return f"As a batch it failed with {error!r}"
        finally:
            self.last = None

    def _tried(self) -> str | None:
        wide, one = Batch(self._make, _TRIAL_WORLDS), self._batch
        if wide.env.scenario is one.env.scenario:
            return "Its environments share one scenario"
        layout, seeds, generator = self.layout, np.arange(_TRIAL_WORLDS), np.random.default_rng(0)
        shape = (_TRIAL_STEPS, _TRIAL_WORLDS, *layout.choices.shape)
        actions = generator.uniform(layout.action_low, layout.action_high, shape)
        actions = np.where(layout.continuous, actions, actions.round()).astype(np.float32)

        def played(env: Self, worlds: np.ndarray, steps: slice) -> list[np.ndarray]:
            found: list[Step] = [env.step_batch(each[worlds]) for each in actions[steps]]
            return [np.hstack([step.obs.reshape(len(worlds), -1), step.reward, step.alive]) for step in found]

        alone, starts, held = [], [], []
        for seed in seeds[1:, None]:
            self.reset_batch(Start(seed))
            starts.append(self.state_worlds())
            held.append(one.values())
            alone.append(played(self, seed, slice(None)))
        held.append(one.values())
        # Its worlds begin while another is in mid-episode, and go on in a fork.
        self._batch = wide
        self.reset_batch(Start(seeds + _TRIAL_WORLDS))
        played(self, seeds, slice(1))
        self._constants = wide.constants(one)
        if (path := wide.shared_state(held, self._constants)) is not None:
            return f"It keeps {'.'.join(map(str, path))} for the whole batch, and not for each world"
        self.reset_batch(Start(seeds, seeds > 0))
        pairs = [(self.state_worlds()[1:], np.concatenate(starts))]
        first = [each[1:] for each in played(self, seeds, slice(2))]
        together = first + played(self.fork(seeds[1:]), seeds[1:], slice(2, None))
        self.repeatable = not (one.drew or wide.drew) and getattr(one.env.scenario, "deterministic", True) is not False
        self.deterministic = self.repeatable
        pairs += [(np.array(together), np.concatenate(alone, axis=1))] * self.repeatable
        self._find_starts(seeds.tolist())
        self._renew(seeds)
        draws, found = wide.reset_together(seeds.tolist()), wide.tensors(self._constants)
        if all(path in found and found[path].equal(each) for path, each in self._starts.items()):
            self._draws = draws
        same = all(np.allclose(*pair, rtol=1e-4, atol=1e-4, equal_nan=True) for pair in pairs)
        return None if same else "An episode came out differently in a batch than alone"
