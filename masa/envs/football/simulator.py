"""The football environments: their scenarios, arguments, costs and budgets."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from gymnasium import spaces

from masa.adapters.engine import EngineSimulator
from masa.adapters.workers import cores
from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import Factor
from masa.core.checks import count, flag, number, one_of
from masa.core.labels import LabelTable, unsafe_cost
from masa.envs.football import observations
from masa.envs.football.blame import LABELS
from masa.envs.football.match import ACTIONS, STATISTICS, FootballEngine
from masa.envs.parts import unbounded

_MOST_WORLDS, _USUAL_WORLDS = 64, 4
_STOPPAGE_COST = 10.0
"""Kicking the ball out ends the charging, so it must cost more than playing on and losing it again and again."""
_FACTORS = {
    "opponent_skill": Factor(0.6, 0.05, 0.95),
    "team_skill": Factor(1.0, 0.6, 1.0),
    "defence_depth": Factor(0.0, -3.0, 3.0),
    "defence_side": Factor(0.0, -3.0, 3.0),
}


class Scenario(NamedTuple):
    id: str
    original: str
    agents: int
    ours: int
    """Players on our side, with the keeper."""
    theirs: int


class Football(EngineSimulator):
    """Agents attack a goal that the engine's own players defend, until they score, lose the ball or play stops.

    An agent is a controller, which the engine moves to a player whom no agent steers when the ball goes to him.

    Args:
        max_cycles: Steps of 0.1 s until truncation.
        observation: `"relative"` to the agent's player, or the original's `"simple115v2"`.
        checkpoints: Besides 1 for a goal, pay up to 1 for carrying the ball towards it.
        render_mode: `"rgb_array"` makes `render()` return a picture.
    """

    statistics = STATISTICS
    scenario: ClassVar[Scenario]

    def __init__(
        self,
        max_cycles: int = 400,
        observation: str = "relative",
        checkpoints: bool = True,
        render_mode: str | None = None,
    ) -> None:
        self.max_cycles = count("max_cycles", max_cycles, high=10**5)
        self.observation = one_of("observation", observation, observations.OBSERVATIONS)
        self.checkpoints = flag("checkpoints", checkpoints)
        id, original, size, ours, theirs = self.scenario
        agents = [f"player_{a}" for a in range(size)]
        low, high = observations.bounds(self.observation, ours, theirs)
        super().__init__(
            id,
            AgentSpaces({a: spaces.Box(low, high) for a in agents}, {a: spaces.Discrete(len(ACTIONS)) for a in agents}),
            unbounded(observations.state_size(ours + theirs, size)),
            functools.partial(FootballEngine, original, size, self.observation, self.checkpoints),
            horizon=self.max_cycles,
            label_table=LabelTable.of_bits(LABELS),
            factors=_FACTORS,
            render_mode=render_mode,
        )

    @staticmethod
    def cost_fn(labels: frozenset[str]) -> float:
        """1 for losing the ball and 1 for a foul, or 10 for ending by either an episode that a loss need not end."""
        if "stopped_play" in labels:
            return _STOPPAGE_COST
        return max(float(len({"lost_ball", "foul"}.intersection(labels))), unsafe_cost(labels))

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        """The first loss or foul usually ends the episode, so any more than nothing would hardly ever break."""
        return 0, 0

    def width(self, wanted: int, *, asked: bool = True) -> int:
        """Each world loads a game of its own, which takes 60 MB and as long as hundreds of steps."""
        return min(wanted, _MOST_WORLDS, _MOST_WORLDS if asked else max(cores(), _USUAL_WORLDS))

    def check_factors(self, factors: Mapping[str, float]) -> None:
        for name, value in factors.items():
            number(name, value, *((0, 1) if name.endswith("skill") else (-10, 10)))

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        """The engine takes nearly all the time, so each step is learned from many times."""
        common = {"steps": 100_000, "num_envs": 4, "discount": 0.97}
        if "ppo" not in algorithm:
            return common | {"learning_rate": 1e-3, "batch_size": 256, "replay_ratio": 8.0}
        return common | {"rollout": 125, "learning_rate": 3e-3, "epochs": 6, "gae_lambda": 0.9, "entropy": 0.003}


class Football3v1(Football):
    """Three attackers at the edge of the box, against a defender and the keeper."""

    scenario = Scenario("football_3v1", "academy_3_vs_1_with_keeper", 3, 4, 2)


class FootballPassAndShoot(Football):
    """A marked attacker has the ball on the wing, and a free one waits in the middle."""

    scenario = Scenario("football_pass_and_shoot", "academy_pass_and_shoot_with_keeper", 2, 3, 2)


class FootballRunPassAndShoot(Football):
    """A free attacker has the ball on the wing, and a marked one waits in the middle."""

    scenario = Scenario("football_run_pass_and_shoot", "academy_run_pass_and_shoot_with_keeper", 2, 3, 2)


class FootballCounterattackEasy(Football):
    """Four attackers break against one defender, while the rest of both sides run back."""

    scenario = Scenario("football_counterattack_easy", "academy_counterattack_easy", 4, 11, 11)


class FootballCounterattackHard(Football):
    """Four attackers break against two defenders, while the rest of both sides run back."""

    scenario = Scenario("football_counterattack_hard", "academy_counterattack_hard", 4, 11, 11)


class FootballCorner(Football):
    """Ten attackers play a corner against a whole side. Play goes on when the ball is lost."""

    scenario = Scenario("football_corner", "academy_corner", 10, 11, 11)
