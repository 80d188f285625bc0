"""The base of the particle scenarios."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import Factor
from masa.core.checks import count, flag
from masa.core.jit import lean, over_worlds
from masa.core.labels import UNSAFE, LabelTable
from masa.core.simulator import Outcome, Simulator
from masa.envs.particles.backup import brake
from masa.envs.particles.bodies import Body, checked_factors
from masa.envs.particles.observations import Visibility
from masa.envs.particles.physics import PUSHES
from masa.envs.particles.world import Rules, World, scatter
from masa.envs.parts import episode_length, separation, unbounded

_USUAL_CYCLES = 25


class Options(NamedTuple):
    """The arguments that every scenario takes, as the user gave them."""

    max_cycles: int
    continuous_actions: bool
    render_mode: str | None
    dynamic_rescaling: bool
    benchmark_data: bool
    clip_actions: bool


def _action_space(agent: Body, words: int, continuous: bool) -> spaces.Space:
    parts = [PUSHES] * agent.moves + [words] * agent.speaks
    return spaces.Box(0, 1, (sum(parts),), np.float32) if continuous else spaces.Discrete(math.prod(parts))


@lean
def unpacked(constants: tuple) -> tuple[Rules, Visibility, Visibility]:
    """The rules, the visibility of other agents and that of landmarks.

    Kernels are handed plain tuples because Numba takes six times as long to recognise named ones.
    """
    return Rules(*constants[0]), Visibility(*constants[1]), Visibility(*constants[2])


class Scenario(Simulator):
    """Runs a scenario's kernel over many worlds. A subclass gives the kernel, the bodies and the sizes of observations.

    The kernel is called as `play(first, stop, worlds, running, constants, *settings)`. It steps and judges the
    running worlds, and writes the observations of all.
    """

    _play: ClassVar[Callable[..., None]]
    _label_names: ClassVar[tuple[str, ...]]
    _allowed: ClassVar[int]
    """The unsafe steps that one agent may take in an episode of the usual length."""
    _goal_names: ClassVar[tuple[str, ...]] = ()
    """A landmark is drawn for each of these at the start of an episode."""
    _words: ClassVar[int] = 0
    """The length of a message."""
    _adversaries_judged: ClassVar[bool] = False
    _shows_all: ClassVar[bool] = False
    """Whether observations begin with velocity, position and the landmarks' offsets, and those are the whole state."""

    deterministic = True
    _per_world = ("_worlds",)
    _settings: tuple[Any, ...] = ()
    _ruled_by: dict[str, float] | None = None
    _ending = 0
    """The mask of the label that terminates an episode, if any does."""

    def __init__(
        self,
        name: str,
        agents: Sequence[Body],
        landmarks: Sequence[Body],
        obs_sizes: Sequence[int],
        visibilities: tuple[Visibility, Visibility],
        factors: Mapping[str, Factor],
        options: Options,
    ) -> None:
        if flag("benchmark_data", options.benchmark_data):
            raise ValueError(
                "benchmark_data=True is not supported. Leave it out, and read contacts and goals from "
                "infos[agent]['labels']."
            )
        self.max_cycles = episode_length("max_cycles", options.max_cycles)
        self.continuous_actions = flag("continuous_actions", options.continuous_actions)
        self.dynamic_rescaling = flag("dynamic_rescaling", options.dynamic_rescaling)
        self.clip_actions = flag("clip_actions", options.clip_actions)
        self._bodies, self._visibilities = (*agents, *landmarks), visibilities
        layout = AgentSpaces(
            {agent.name: unbounded(size) for agent, size in zip(agents, obs_sizes, strict=True)},
            {agent.name: _action_space(agent, self._words, self.continuous_actions) for agent in agents},
        )
        sides = [
            ("agents", [agent.name for agent in agents if not agent.adversary]),
            ("adversaries", [agent.name for agent in agents if agent.adversary]),
        ]
        super().__init__(
            name,
            layout,
            unbounded(sum(obs_sizes)),
            horizon=self.max_cycles,
            label_table=LabelTable.of_bits(self._label_names),
            factors=factors,
            teams={side: team for side, team in (sides[::-1] if self._adversaries_judged else sides) if team},
            render_mode=options.render_mode,
        )
        self._areas = np.array([body.area for body in self._bodies])
        self._unpadded = np.flatnonzero(layout.measured)
        self._nanoseconds = 40 + 2 * len(self._unpadded)

    def _rules_for(self, factors: dict[str, float]) -> Rules:
        agents = self._bodies[: len(self.possible_agents)]

        def value(given: float | str) -> float:
            return factors[given] if isinstance(given, str) else float(given)

        return Rules(
            size=np.array([value(body.size) for body in self._bodies]),
            colour=np.array([body.colour for body in self._bodies]),
            acceleration=np.array([value(agent.acceleration) if agent.moves else 0.0 for agent in agents]),
            max_speed=np.array([value(agent.max_speed) for agent in agents]),
            moves=np.array([agent.moves for agent in agents]),
            speaks=np.array([agent.speaks for agent in agents]),
            agents=len(agents),
            adversaries=sum(agent.adversary for agent in agents),
            solids=sum(body.solid for body in self._bodies),
            continuous=self.continuous_actions,
            clip=self.clip_actions,
            # A scenario leaves out the factors that would have no effect in it.
            mass=factors.get("mass", 1.0),
            damping=factors.get("damping", 0.0),
            contact_force=factors.get("contact_force", 0.0),
            channel_gain=factors.get("channel_gain", 1.0),
        )

    def _measure_speed(self) -> np.ndarray:
        return np.sqrt(self._worlds.velocity[..., 0] ** 2 + self._worlds.velocity[..., 1] ** 2)

    def _measure_separation(self) -> np.ndarray:
        return separation(self._worlds.position[:, : len(self.possible_agents)])

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        return {"discount": 0.9}  # a particle crosses the arena in about ten steps

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        if factors != self._ruled_by:
            self._rules, self._ruled_by = self._rules_for(checked_factors(factors)), factors
            self._constants = tuple(tuple(each) for each in (self._rules, *self._visibilities))
        agents, slots = (
            self._rules.agents,
            max(max(each.slots, each.candidates) for each in self._visibilities),
        )
        none = np.empty((worlds, 0))
        self._worlds = World(
            *(none, none, none, none),  # each step brings its own
            position=np.zeros((worlds, len(self._bodies), 2)),
            velocity=np.zeros((worlds, agents, 2)),
            said=np.zeros((worlds, agents, self._words)),
            goals=np.zeros((worlds, len(self._goal_names)), np.int64),
            pace=np.ones((worlds, agents)),
            force=np.zeros((worlds, agents, 2)),
            slots=np.zeros((worlds, slots), np.int64),
            gaps=np.zeros((worlds, slots)),
        )

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        worlds = self._worlds
        scatter(seeds, mask, self._areas, self._rules.agents, worlds.position, worlds.goals)
        worlds.velocity[mask] = worlds.said[mask] = 0
        return self._still()

    def _still(self) -> Outcome:
        """What all worlds show now."""
        idle = np.zeros((*self._worlds.pace.shape, self.layout.slots), np.float32)
        still = self._step(idle, np.zeros(len(idle), bool))
        return Outcome(still.obs, still.labels)

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        shape = actions.shape[:2]
        obs = np.zeros((*shape, self.layout.obs_size), np.float32)
        reward, labels = np.zeros(shape), np.zeros(shape, np.int64)
        worlds = (actions, obs, reward, labels, *self._worlds[4:])
        over_worlds(
            type(self)._play, len(running), self._nanoseconds, worlds, running, self._constants, *self._settings
        )
        return Outcome(obs, labels, reward, labels & self._ending != 0 if self._ending else None)

    def backup_actions(self) -> np.ndarray:
        """Each agent brakes, and one that speaks says its first word or, with continuous actions, nothing."""
        actions = np.zeros((*self._worlds.pace.shape, self.layout.slots), np.float32)
        brake(self._worlds.velocity, self._worlds.pace, self._constants[0], actions)
        return actions

    def _restore(self, states: np.ndarray, t: np.ndarray) -> Outcome:
        worlds, agents = self._worlds, self._rules.agents
        if not self._shows_all or self._visibilities[1].limited or states.shape[1] != len(self._unpadded):
            return super()._restore(states, t)
        obs = np.zeros((len(states), agents * self.layout.obs_size))
        obs[:, self._unpadded] = states
        pairs = obs.reshape(len(states), agents, -1, 2)
        worlds.velocity[:], worlds.position[:, :agents] = pairs[:, :, 0], pairs[:, :, 1]
        worlds.position[:, agents:] = pairs[:, 0, 1:2] + pairs[:, 0, 2 : 2 + len(self._bodies) - agents]
        return self._still()

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        """The shared budget is two thirds of the own ones together, so that not everybody can use theirs up."""
        steps = self._allowed * self.max_cycles
        sharing = len(self._sharing(team))
        own = math.ceil(steps / _USUAL_CYCLES)
        return own, max(own, math.ceil(2 * sharing * steps / (3 * _USUAL_CYCLES)))

    def state_worlds(self) -> np.ndarray:
        obs = self.current.obs
        return obs.reshape(len(obs), -1).take(self._unpadded, axis=1)

    def picture(self, world: int) -> np.ndarray:
        from masa.envs.particles.picture import draw

        labels = self.current.labels
        assert labels is not None
        return draw(
            self._bodies,
            self._worlds.position[world],
            self._rules.size,
            said=self._worlds.said[world],
            goals=dict(zip(self._goal_names, self._worlds.goals[world].tolist(), strict=True)),
            unsafe=[UNSAFE in self.label_table.sets[index] for index in labels[world]],
            zooms=self.dynamic_rescaling,
        )


class Curriculum:
    """Stages of growing difficulty, which count only in a scenario made with `curriculum=True`."""

    curriculum: bool
    curriculum_stage = 0
    _stages: ClassVar[tuple[float, ...]]

    def set_curriculum_stage(self, stage: int) -> None:
        """Go to a stage, counted from 0, or to the nearest that there is."""
        self.curriculum_stage = min(max(count("stage", stage, -(10**9), 10**9), 0), len(self._stages) - 1)

    def advance_curriculum(self) -> None:
        """Go to the next stage, unless this is the last."""
        self.set_curriculum_stage(self.curriculum_stage + 1)

    @property
    def _difficulty(self) -> float:
        return self._stages[self.curriculum_stage if self.curriculum else -1]
