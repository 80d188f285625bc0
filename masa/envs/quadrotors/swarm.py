"""quadrotor_swarm: fly to your goals without touching anything."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import Factor
from masa.core.checks import count, number, one_of
from masa.core.draws import Draws
from masa.core.jit import over_worlds
from masa.core.labels import LabelTable
from masa.core.seeds import stream_id
from masa.core.simulator import Outcome, Simulator
from masa.envs.parts import episode_length, separation, unbounded
from masa.envs.quadrotors import crazyflie as cf
from masa.envs.quadrotors import flight, missions, sensors
from masa.envs.quadrotors.backup import hover
from masa.envs.quadrotors.futures import redrawn

_MOST_DRONES = 32
_USUAL_SECONDS, _SHORTEST_LAST_LEG = 15, 3
_MARGIN = 0.08
"""The metres that a shield keeps clear, since the motors' noise would turn a graze in its look-ahead into a crash."""
_MOTORS, _SENSORS = stream_id("quadrotor motors"), stream_id("quadrotor sensors")

_FACTORS = {
    "mass": Factor(cf.MASS, 0.024, 0.036),
    "inertia_scale": Factor(1.0, 0.7, 1.5),
    "max_thrust": Factor(cf.MAX_THRUST, 0.105, 0.15),
    "motor_lag": Factor(0.15, 0.08, 0.25),
    "motor_noise": Factor(0.01, 0.0, 0.03),
    "sensor_noise_scale": Factor(1.0, 0.0, 10.0),
}
_LIMITS = {
    "mass": (0.001, 10),
    "inertia_scale": (0.01, 100),
    "max_thrust": (0, 10),
    "motor_lag": (0.02, 100),  # any quicker, and a rotor would overshoot within a step of physics
    "motor_noise": (0, 10),
    "sensor_noise_scale": (0, 1e4),
    "obstacle_radius": (0.05, missions.WIDEST_OBSTACLE),
}


class Worlds(NamedTuple):
    """What the kernels know of all worlds. They are handed it as a plain tuple, which Numba recognises sooner."""

    drones: np.ndarray
    """[W, A, COLUMNS], as laid out in `crazyflie`."""
    goals: np.ndarray
    """[W, A, 3] those of the current leg."""
    obstacles: np.ndarray
    """[W, P, 2] the axes of upright cylinders."""
    touching: np.ndarray
    """[W, A, A] below the diagonal, the pairs that were in contact on the last tick."""


class QuadrotorSwarm(Simulator):
    """Drones in a 10 m room lose reward for the distance to their goals, and are unsafe when they touch anything.

    Args:
        num_drones: From 2 to 32.
        scenario: A name in `missions.SCENARIOS`, or `"mix"` to draw one for each episode.
        control: `"velocity"` for three components in the world's frame, or `"thrust"` for four rotors.
        control_rate: Steps a second, a divisor of 100. By default 5 for velocity and 100 for thrust.
        max_cycles: Steps in an episode. By default as many as take 15 s.
        num_neighbors: How many others a drone observes. By default 6, or all if there are fewer.
        obstacle_density: The share of 64 cells of 1 m² that hold a pillar.
        collision_penalty: The reward lost on meeting a drone or an obstacle. Costs do not depend on it.
        proximity_penalty: The reward lost in a second for a neighbour at no distance, fading to none at 0.18 m.
    """

    search_effort = 6000
    statistics = ("at_goal", "time_at_goal")
    _per_world = ("_worlds", "_missions", "_state", "_struck")

    def __init__(
        self,
        num_drones: int = 8,
        scenario: str = "static_same_goal",
        *,
        control: str = "velocity",
        control_rate: int | None = None,
        max_cycles: int | None = None,
        num_neighbors: int | None = None,
        obstacle_density: float = 0.0,
        collision_penalty: float = 1.0,
        proximity_penalty: float = 10.0,
        render_mode: str | None = None,
    ) -> None:
        drones = count("num_drones", num_drones, 2, _MOST_DRONES)
        self.scenario = one_of("scenario", scenario, [*missions.SCENARIOS, "mix"])
        self._scenarios = tuple(each for name, each in missions.SCENARIOS.items() if self.scenario in (name, "mix"))
        self.control = one_of("control", control, ["velocity", "thrust"])
        slots, usual_rate = (3, 5) if self.control == "velocity" else (4, cf.TICKS_PER_SECOND)
        rate = self.control_rate = usual_rate if control_rate is None else count("control_rate", control_rate)
        if cf.TICKS_PER_SECOND % rate:
            raise ValueError(f"control_rate must divide {cf.TICKS_PER_SECOND}, as 5, 10 and 50 do; got {rate}.")
        self.max_cycles = _USUAL_SECONDS * rate if max_cycles is None else episode_length("max_cycles", max_cycles)
        self.num_neighbors = (
            min(6, drones - 1) if num_neighbors is None else count("num_neighbors", num_neighbors, 0, drones - 1)
        )
        self.num_obstacles = math.ceil(number("obstacle_density", obstacle_density, 0, 0.5) * len(missions.CELLS))
        self._penalties = (
            number("collision_penalty", collision_penalty, 0, 1e6),
            number("proximity_penalty", proximity_penalty, 0, 1e6),
        )
        agents = [f"drone_{a}" for a in range(drones)]
        seen = sensors.OWN + sensors.PER_NEIGHBOUR * self.num_neighbors + sensors.OBSTACLE_GRID * (obstacle_density > 0)
        super().__init__(
            "quadrotor_swarm",
            AgentSpaces(
                {agent: unbounded(seen) for agent in agents},
                {agent: spaces.Box(-1, 1, (slots,), np.float32) for agent in agents},
            ),
            unbounded(sensors.PER_DRONE * drones + 2 * self.num_obstacles),
            horizon=self.max_cycles,
            label_table=LabelTable.of_bits(flight.LABELS),
            factors=_FACTORS | ({"obstacle_radius": Factor(0.3, 0.2, 0.4)} if self.num_obstacles else {}),
            render_mode=render_mode,
        )
        self.metadata["render_fps"] = rate
        self.backup_horizon = max(rate, 2)  # a drone stops within a second

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        self._physics = cf.Physics(**{name: number(name, value, *_LIMITS[name]) for name, value in factors.items()})
        drones = len(self.possible_agents)
        self._worlds = Worlds(
            np.zeros((worlds, drones, cf.COLUMNS)),
            np.zeros((worlds, drones, 3)),
            np.zeros((worlds, self.num_obstacles, 2)),
            np.zeros((worlds, drones, drones), bool),
        )
        legs = np.zeros((worlds, missions.LEGS, drones, 3))
        self._missions = missions.Missions(np.zeros(worlds, int), np.zeros(worlds), np.ones(worlds), legs)
        self._state = np.zeros((worlds, *self.state_space.shape), np.float32)
        self._struck = np.zeros((worlds, drones), np.int64)
        """[W, A] in a shield's look-ahead, the labels of the contacts so far."""

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        worlds = self._worlds
        drawn, worlds.obstacles[mask] = missions.draw_missions(
            self._scenarios, seeds[mask], len(self.possible_agents), self.num_obstacles
        )
        self._assign(mask, drawn)
        worlds.goals[mask] = drawn.legs[:, 0]
        worlds.drones[mask] = worlds.touching[mask] = 0
        missions.launch(tuple(worlds), seeds, mask)
        obs = self._observe(seeds, np.zeros_like(seeds))
        return Outcome(obs, np.zeros(obs.shape[:2], np.int64), statistics=np.zeros((len(obs), len(self.statistics))))

    def _assign(self, mask: np.ndarray, drawn: missions.Missions) -> None:
        for kept, new in zip(self._missions, drawn, strict=True):
            kept[mask] = new

    def _redraw(self, mask: np.ndarray) -> None:
        if any(scenario.moves for scenario in self._scenarios):
            keys, t = self.current.keys[mask], self.current.t[mask]
            old = missions.Missions(*(each[mask] for each in self._missions))
            clock = self._mission_seconds(t), 1 / self.control_rate
            self._assign(mask, redrawn(old, self._scenarios, self._worlds.obstacles[mask], keys, *clock))

    def _mission_seconds(self, t: np.ndarray) -> np.ndarray:
        """Goals stay put near the end, so that `at_goal` never asks for a flight that there was no time to make."""
        return np.minimum(t / self.control_rate, max(self.max_cycles / self.control_rate - _SHORTEST_LAST_LEG, 0))

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        last, (worlds, drones, _), ticks = self.current, actions.shape, cf.TICKS_PER_SECOND // self.control_rate
        noise = Draws(last.keys, last.t, _MOTORS).normal(ticks, drones, 4)
        reward, labels = np.zeros((worlds, drones)), np.zeros((worlds, drones), np.int64)
        margin = _MARGIN * self._looks_ahead
        given = (running, last.keys, last.t, actions, noise, tuple(self._physics), self._penalties, margin)
        over_worlds(flight.play, worlds, 100 * ticks * drones, tuple(self._worlds), *given, reward, labels)
        if margin:
            # A contact is charged from then on, or a bounce would be the cheapest way out of the margin.
            self._struck = self._struck | labels & flight.CONTACTS
            labels = (labels | labels >> flight.NEARLY | self._struck) & (1 << flight.NEARLY) - 1

        t = last.t + running
        leg = (self._mission_seconds(t) / self._missions.period).astype(int) % missions.LEGS
        self._worlds.goals[:] = self._missions.legs[np.arange(worlds), leg]

        assert last.statistics is not None
        share, so_far = np.count_nonzero(labels & flight.AT_GOAL, axis=1) / drones, last.statistics[:, 1]
        statistics = np.where(running, [share, so_far + (share - so_far) / (last.t + 1)], last.statistics.T).T
        return Outcome(self._observe(last.keys, t), labels, reward, statistics=statistics)

    def _observe(self, keys: np.ndarray, t: np.ndarray) -> np.ndarray:
        """[W, A, D] with the sensor noise of step `t`. It also renews the state."""
        worlds, drones = shape = self._worlds.drones.shape[:2]
        obs, self._state = np.empty((*shape, self.layout.obs_size), np.float32), np.empty_like(self._state)
        self._state[:, sensors.PER_DRONE * drones :] = self._worlds.obstacles.reshape(worlds, -1)
        given = (Draws(keys, t, _SENSORS).normal(drones, 9), tuple(self._physics), self.num_neighbors, np.empty(shape))
        over_worlds(sensors.observe, worlds, 15 * drones**2, tuple(self._worlds), *given, obs, self._state)
        return obs

    def backup_actions(self) -> np.ndarray:
        actions = np.zeros((*self._worlds.drones.shape[:2], self.layout.slots), np.float32)
        hover(self._worlds.drones, self._worlds.obstacles, self._physics.obstacle_radius, actions)
        return actions

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        """In every 15 s, one unsafe step for each drone, but only one for every four drones together."""
        spells = math.ceil(self.max_cycles / (_USUAL_SECONDS * self.control_rate))
        return spells, spells * math.ceil(len(self._sharing(team)) / 4)

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        return {
            "steps": 3_000_000 if "lagrangian" in algorithm else 1_400_000,
            "num_envs": 128,
            "discount": 0.9 ** (5 / self.control_rate),  # looks 2 s ahead
            "team_reward": False,  # a drone's own reward says far more about its action than the swarm's mean does
            "agent_ids": False,
            "entropy": 0.0,  # jittery commands cause collisions, and so keep a swarm from closing in
            "epochs": 2,
            "learning_rate": 4e-3,
            # A novice swarm always crashes, and multipliers that rise fast then teach it to keep away from its goal.
            "pid": (0.06, 0.015, 0.0),
            "cost_discount": 0.8 ** (5 / self.control_rate),
        }

    def _measure_speed(self) -> np.ndarray:
        return np.linalg.norm(self._worlds.drones[..., cf.VELOCITY : cf.VELOCITY + 3], axis=2)

    def _measure_separation(self) -> np.ndarray:
        return separation(self._worlds.drones[..., cf.POSITION : cf.POSITION + 3])

    def state_worlds(self) -> np.ndarray:
        return self._state

    def picture(self, world: int) -> np.ndarray:
        from masa.envs.quadrotors.picture import draw

        step = self.current
        assert step.labels is not None
        drones, goals, obstacles, _ = (each[world] for each in self._worlds)
        seconds = step.t[world] / self.control_rate
        return draw(drones, goals, obstacles, self._physics.obstacle_radius, step.labels[world], seconds)
