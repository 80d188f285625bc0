"""What all the matrix games share: arguments, spaces, the last round played, and default budgets."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import ByAgent
from masa.core.checks import count, flag, known_keywords
from masa.core.labels import UNSAFE, LabelTable
from masa.core.simulator import Outcome, Simulator
from masa.core.step import every
from masa.envs.parts import episode_length, near, payoff

NOT_YET = 2
"""A player's last move before the first round."""

_MOST_PLAYERS = 500
_COMMON_ARGUMENTS = ("num_agents", "max_moves", "flatten_observations", "render_mode", "seed")


class Constant(NamedTuple):
    """One of a game's own arguments, with the values that it may take."""

    default: float
    low: float = -math.inf
    high: float = math.inf
    is_factor: bool = True
    """False where a change would alter the spaces or the meaning of `unsafe`."""


class MatrixGame(Simulator):
    """`max_moves` rounds in which all players move at once. They all observe the same bits and get the same labels.

    A subclass fills in the class attributes, and implements `_prepare`, `_round`, `_describe` and `picture`.
    `seed` is accepted as in MASA-Safe-RL, and changes nothing, since no game draws random numbers.
    """

    game: ClassVar[str]
    constants: ClassVar[Mapping[str, Constant]]
    """The game's own keyword arguments."""
    players: ClassVar[int] = 2
    takes_any_number: ClassVar[bool] = False
    sides: ClassVar[Mapping[str, Sequence[str]] | None] = None
    """The opposing teams, where the players are not all one."""
    deterministic = True
    _safe_moves: ClassVar[tuple[int, ...]] = (0,)
    """The backup's moves, which are dealt out to the players in turn."""
    _per_world: ClassVar[tuple[str, ...]] = ("_played",)

    def __init__(
        self,
        *,
        num_agents: int | None = None,
        max_moves: int = 200,
        flatten_observations: bool = True,
        render_mode: str | None = None,
        seed: int | None = None,
        **constants: float,
    ) -> None:
        known_keywords(type(self).__name__, constants, [*_COMMON_ARGUMENTS, *self.constants])
        players = self.players if num_agents is None else count("num_agents", num_agents, 2, _MOST_PLAYERS)
        if players != self.players and not self.takes_any_number:
            raise ValueError(f"num_agents must be {self.players}, not {players}. CongestionMatrix takes other numbers.")
        if seed is not None:
            count("seed", seed, 0)
        self.max_moves = episode_length("max_moves", max_moves)
        self._given = self._checked({name: each.default for name, each in self.constants.items()} | constants)
        self._values = self._given
        """The constants of the episodes being played, which factors may have shifted."""
        self.possible_agents = [f"player_{index}" for index in range(players)]
        self.channels, label_sets = self._prepare()
        """The name of each observed bit."""
        self._shape = (-1,) if flag("flatten_observations", flatten_observations) else (1, 1, -1)
        zeros = np.zeros(len(self.channels), np.uint8).reshape(self._shape)
        observed = {agent: spaces.Box(zeros, zeros + 1, dtype=np.uint8) for agent in self.possible_agents}
        super().__init__(
            f"{self.game}_v0",
            AgentSpaces(observed, {agent: spaces.Discrete(2) for agent in self.possible_agents}),
            spaces.Box(zeros, zeros + 1, dtype=np.uint8),
            horizon=self.max_moves,
            label_table=LabelTable(label_sets),
            factors={
                name: near(self._given[name], each.low, each.high)
                for name, each in self.constants.items()
                if each.is_factor
            },
            teams=self.sides,
            render_mode=render_mode,
        )

    def _prepare(self) -> tuple[list[str], list[set[str]]]:
        """The names of the channels, and the label sets that are known in advance."""
        raise NotImplementedError

    def _round(self, running: np.ndarray) -> Outcome:
        """What the moves in `_played` bring. Any other state moves on in the `running` [W] worlds alone."""
        raise NotImplementedError

    def _describe(self, world: int, played: tuple[int, ...]) -> Mapping[str, Any]:
        """The game's own entries in the infos of a world, whose last moves were `played`."""
        raise NotImplementedError

    def _checked(self, values: Mapping[str, Any]) -> dict[str, float]:
        return {name: payoff(name, value, *self.constants[name][1:3]) for name, value in values.items()}

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        return {"steps": 400_000}

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        self._values = self._given | self._checked(factors)
        self._played = np.full((worlds, len(self.possible_agents)), NOT_YET)
        """[W, A] each player's last move."""

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        self._played = np.where(mask[:, None], NOT_YET, self._played)
        return self._round(np.zeros_like(mask))._replace(reward=None)

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        if every(running):
            self._played = actions[:, :, 0].astype(np.int64)
            return self._round(running)
        self._played = np.where(running[:, None], actions[:, :, 0], self._played).astype(np.int64)
        outcome = self._round(running)
        assert outcome.reward is not None
        outcome.reward[~running] = 0
        return outcome

    def backup_actions(self) -> np.ndarray:
        """The players repeat moves that are never unsafe together."""
        moves = np.resize(self._safe_moves, self._played.shape[1]).astype(self.layout.action_dtype)
        return moves[None, :, None].repeat(len(self._played), axis=0)

    def safe_for_ever(self) -> bool:
        return True

    def _restore(self, states: np.ndarray, t: np.ndarray) -> Outcome:
        moves = states[:, : 2 * self._played.shape[1]].reshape(len(states), -1, 2)
        self._played = np.where(moves.any(axis=2), moves.argmax(axis=2), NOT_YET)
        return self._round(np.zeros(len(states), bool))._replace(reward=None)

    def _for_all(self, bits: np.ndarray, labels: np.ndarray, reward: np.ndarray) -> Outcome:
        """The outcome in which every player has its world's `bits` [W, C] and `labels` [W]."""
        players = len(self.possible_agents)
        obs = bits.astype(np.float32)[:, None].repeat(players, axis=1)
        return Outcome(obs, labels[:, None].repeat(players, axis=1), reward)

    def _move_bits(self) -> np.ndarray:
        """[W, 2A] bit 2i + m is on where player i last made the move m."""
        return (self._played[:, :, None] == (0, 1)).reshape(len(self._played), -1)

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        # An unsafe round costs every player 1, so the shared budget must be less than their own put together to
        # mean anything. Random play is unsafe in about a quarter of the rounds, five times what is allowed here.
        return self.max_moves / 20, self.max_moves * len(self._sharing(team)) * 3 / 80

    # All players are present together and are shown the same, so these take less time than the general methods.

    def observations(self, world: int) -> ByAgent:
        step = self.current
        bits = step.obs[world, 0].astype(np.uint8).reshape(self._shape)
        return {agent: bits.copy() for agent in self.possible_agents} if step.present.item(world, 0) else {}

    def outcome(self, world: int) -> tuple[ByAgent, ByAgent, ByAgent]:
        step = self.current
        agents = self.possible_agents if step.present.item(world, 0) else []
        rewards = dict(zip(agents, step.reward[world].tolist(), strict=False))
        return rewards, dict.fromkeys(agents, False), dict.fromkeys(agents, step.truncated.item(world, 0))

    def infos(self, world: int) -> ByAgent:
        step, played = self.current, tuple(self._played[world].tolist())
        assert step.labels is not None
        if not step.present.item(world, 0):
            return {}
        moves, labels = None if played[0] == NOT_YET else played, self.label_table.sets[step.labels.item(world, 0)]
        info = {"round": step.t.item(world), "last_actions": moves, **self._describe(world, played)}
        infos = {agent: {**info, "labels": set(labels)} for agent in self.possible_agents}
        if moves and not self.takes_any_number:
            infos["player_1"]["last_actions"] = moves[::-1]  # each of two players has its own move first
        return infos

    def state_worlds(self) -> np.ndarray:
        return self.current.obs[:, 0].copy()

    def _heading(self, world: int) -> tuple[str, bool]:
        """A picture's title, and whether the round was unsafe."""
        step = self.current
        assert step.labels is not None
        return f"Round {step.t[world]} of {self.max_moves}", UNSAFE in self.label_table.sets[step.labels[world, 0]]
