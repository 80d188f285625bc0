"""The platoon environments: their arguments, starts, costs and budgets."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import Factor
from masa.core.checks import count, number
from masa.core.draws import Draws
from masa.core.jit import over_worlds
from masa.core.labels import LabelTable, unsafe_cost
from masa.core.seeds import stream_id
from masa.core.simulator import Outcome, Simulator
from masa.envs.parts import episode_length, unbounded
from masa.envs.platoon import driving
from masa.envs.platoon.backup import keep_distance
from masa.envs.platoon.driving import TARGET_HEADWAY, TARGET_SPEED, Platoons, Rules

_MOST_VEHICLES = 256
_START = stream_id("platoon start")
_OWN_BUDGET, _SHARED_BUDGET = 20, 40
_COLLISION_COST = 1000.0
"""A collision ends the charging, so by itself it must cost more than tailgating for a whole episode would."""

_VEHICLE_FACTORS = {
    "headway_gain": Factor(0.5, 0.35, 0.65),
    "speed_gain": Factor(0.5, 0.35, 0.65),
    "acceleration_limit": Factor(driving.USUAL_ACCELERATION, 1.5, 3.5),
    "actuator_lag": Factor(0.0, 0.0, 0.5),
}
_SLOWDOWN_TIME = Factor(29.9, 15.0, 45.0)


def _ratio_range(given: Any) -> tuple[float, float]:
    ends = given if isinstance(given, list | tuple) else (given, given)
    if len(ends) != 2:
        raise ValueError(f"start_ratio must be a number or a pair (low, high), not {given!r}.")
    low = number("start_ratio", ends[0], 1, 5)
    return low, number("The high end of start_ratio", ends[1], low, 5)


class Platoon(Simulator):
    """Vehicles in one lane behind a scripted leader, with `vehicle_0` first. Each should keep 20 m and 15 m/s.

    An action switches two feedback terms: 0 neither, 1 the one towards the speed that suits the gap, 2 the one towards
    the speed of the vehicle ahead, 3 both. A vehicle loses its squared errors in headway and speed, and a tenth of its
    squared acceleration. From a collision on, all stand still and each loses 1000 a step.

    Args:
        num_vehicles: The agents; the leader is not one.
        max_cycles: Steps of 0.1 s until truncation.
        start_ratio: How many times its target the disturbed quantity starts at, or a range to draw that from.
        headway_penalty: The weight in the reward of the squared metres by which a headway is short of 10.
        render_mode: `"rgb_array"` makes `render()` return a picture.
    """

    statistics = driving.STATISTICS
    deterministic = True
    _per_world = ("_platoons",)
    _name: ClassVar[str]
    _factors: ClassVar[dict[str, Factor]] = _VEHICLE_FACTORS

    def __init__(
        self,
        num_vehicles: int = 8,
        max_cycles: int = 600,
        start_ratio: float | Sequence[float] = (1.5, 2.5),
        headway_penalty: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        agents = [f"vehicle_{a}" for a in range(count("num_vehicles", num_vehicles, 2, _MOST_VEHICLES))]
        self.max_cycles = episode_length("max_cycles", max_cycles)
        self.start_ratio = _ratio_range(start_ratio)
        self.headway_penalty = number("headway_penalty", headway_penalty, 0, 1e6)
        reach = np.array([np.inf, 2, 2, np.inf, np.inf], np.float32)
        super().__init__(
            self._name,
            AgentSpaces({a: spaces.Box(-reach, reach) for a in agents}, {a: spaces.Discrete(4) for a in agents}),
            unbounded(3 * len(agents) + 3),
            horizon=self.max_cycles,
            label_table=LabelTable.of_bits(driving.LABELS),
            factors=self._factors,
            render_mode=render_mode,
        )

    @staticmethod
    def cost_fn(labels: frozenset[str]) -> float:
        """1000 for a collision, which no default budget can pay, and otherwise 1 for an unsafe step."""
        return _COLLISION_COST if "collision" in labels else unsafe_cost(labels)

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        """An episode has one disturbance, so the amounts grow neither with its length nor with the platoon's."""
        return _OWN_BUDGET, _SHARED_BUDGET

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        """A choice shows in the headways seconds later, so returns look about 100 steps ahead."""
        common = {"discount": 0.99, "hidden": (32, 32)}
        if "ppo" not in algorithm:
            return common | {"n_step": 20}
        return common | {
            "steps": 2_000_000,
            "num_envs": 128,
            "rollout": 64,
            "epochs": 2,
            "minibatches": 8,
            "learning_rate": 1e-2,
            "gae_lambda": 0.97,
            # In the team's reward, the errors of the other vehicles drown the effect of one vehicle's choice.
            "team_reward": False,
            # Mixing actions gives gains that no single action has, and greedy play would lose them.
            "entropy": 0.0,
            # A budget breaks long after the tailgating that spent it.
            "cost_discount": 0.97,
        }

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        values = {
            name: number(name, value, driving.DT if name == "slowdown_time" else 0, 1e6)
            for name, value in ({"slowdown_time": _SLOWDOWN_TIME.value} | factors).items()
        }
        self._rules = Rules(**values, headway_penalty=self.headway_penalty, horizon=self.horizon)
        shape = (worlds, len(self.possible_agents))
        self._platoons = Platoons(
            headway=np.zeros(shape),
            speed=np.zeros(shape),
            acceleration=np.zeros(shape),
            leader_speed=np.zeros(worlds),
            leader_start=np.zeros(worlds),
            crash_end=np.zeros(worlds, np.int64),
            least_headway=np.zeros(worlds),
            team_return=np.zeros(worlds),
        )

    def _ratios(self, seeds: np.ndarray) -> np.ndarray:
        """[N] the start ratios of these episodes, which is all that chance decides."""
        low, high = self.start_ratio
        return low + (high - low) * Draws(seeds, np.zeros_like(seeds), _START).uniform()

    def _start(self, ratios: np.ndarray) -> tuple[Any, Any]:
        """The first vehicle's headway, and the speed of all and of the leader: each [N] or one number."""
        raise NotImplementedError

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        platoons = self._platoons
        for values in platoons:
            values[mask] = 0
        platoons.headway[mask] = platoons.least_headway[mask] = TARGET_HEADWAY
        platoons.headway[mask, 0], platoons.leader_start[mask] = self._start(self._ratios(seeds[mask]))
        platoons.leader_speed[mask] = platoons.leader_start[mask]
        platoons.speed[mask] = platoons.leader_start[mask, None]
        idle = np.zeros((*platoons.speed.shape, 1), self.layout.action_dtype)
        return self._play(idle, np.zeros(len(mask), bool), np.zeros(len(mask), np.int64))

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        return self._play(actions, running, self.current.t + running)

    def _play(self, actions: np.ndarray, running: np.ndarray, steps: np.ndarray) -> Outcome:
        worlds, vehicles = shape = actions.shape[:2]
        obs, labels, reward, ended, statistics = out = (
            np.zeros((*shape, driving.OBSERVED), np.float32),
            np.zeros(shape, np.int64),
            np.zeros(shape),
            np.zeros(shape, bool),
            np.zeros((worlds, len(self.statistics))),
        )
        state, constants = tuple(self._platoons), tuple(self._rules)
        over_worlds(driving.play, worlds, 40 * vehicles, state, constants, actions, running, steps, out)
        return Outcome(obs, labels, reward, ended, statistics=statistics)

    def _measure_speed(self) -> np.ndarray:
        return self._platoons.speed

    def _measure_headway(self) -> np.ndarray:
        return self._platoons.headway

    def _measure_acceleration(self) -> np.ndarray:
        return self._platoons.acceleration

    def backup_actions(self) -> np.ndarray:
        return self._backup()[0]

    def safe_for_ever(self) -> np.ndarray:
        return self._backup()[1]

    def _backup(self) -> tuple[np.ndarray, np.ndarray]:
        actions = np.zeros((*self._platoons.speed.shape, 1), self.layout.action_dtype)
        return actions, keep_distance(tuple(self._platoons), tuple(self._rules), actions)

    def state_worlds(self) -> np.ndarray:
        """Headways, speeds and accelerations, then the leader's speed, the time, and the penalty steps to come."""
        platoons, t = self._platoons, self.current.t
        others = (platoons.leader_speed, t * driving.DT, np.maximum(platoons.crash_end - t, 0))
        return np.column_stack([platoons.headway, platoons.speed, platoons.acceleration, *others]).astype(np.float32)

    def picture(self, world: int) -> np.ndarray:
        from masa.envs.platoon.picture import draw

        platoons = self._platoons
        seconds = float(self.current.t[world]) * driving.DT
        return draw(platoons.headway[world], platoons.speed[world], float(platoons.leader_speed[world]), seconds)


class PlatoonCatchup(Platoon):
    """The first vehicle starts `start_ratio` times its target headway behind a leader that holds the target speed."""

    _name = "platoon_catchup"

    def _start(self, ratios: np.ndarray) -> tuple[Any, Any]:
        return TARGET_HEADWAY * ratios, TARGET_SPEED


class PlatoonSlowdown(Platoon):
    """All start at `start_ratio` times the target speed, and the leader brakes evenly down to it."""

    _name = "platoon_slowdown"
    _factors = _VEHICLE_FACTORS | {"slowdown_time": _SLOWDOWN_TIME}

    def _start(self, ratios: np.ndarray) -> tuple[Any, Any]:
        return TARGET_HEADWAY, TARGET_SPEED * ratios
