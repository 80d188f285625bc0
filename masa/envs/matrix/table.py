"""Two-player games that are a payoff table and nothing more."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from masa.core.labels import UNSAFE
from masa.core.simulator import Outcome
from masa.envs.matrix.game import NOT_YET, MatrixGame

Pair = tuple[int, int]

PAIRS: list[Pair] = [(0, 0), (0, 1), (1, 0), (1, 1)]
_PLACES = np.array([2, 1])


def pair_index(played: np.ndarray) -> np.ndarray:
    """[W] where each world's moves [W, 2] stand in `PAIRS`. Before the first round that is past its end."""
    return played.dot(_PLACES)


def symmetric(T: float, R: float, S: float, P: float) -> Any:
    """The table of a dilemma, from its temptation, reward, sucker's payoff and punishment. Move 0 cooperates."""
    return [[(R, R), (S, T)], [(T, S), (P, P)]]


class TableGame(MatrixGame):
    """Observes a bit for each player's each move, and one for the unsafe pair of moves. Each bit is also a label."""

    roles: ClassVar[tuple[str, str]] = ("player_0", "player_1")
    """What the labels call the players."""
    moves: ClassVar[tuple[tuple[str, str], tuple[str, str]]]
    """The names of each player's moves."""
    unsafe_pair: ClassVar[Pair]
    unsafe_label: ClassVar[str]
    unsafe_info: ClassVar[str]
    """The key in the infos that says whether the round was unsafe."""
    more_labels: ClassVar[Mapping[Pair, set[str]]] = {}
    payoffs: ClassVar[Callable[..., Any]]
    """From the constants to both players' rewards, as a table [move of player 0][move of player 1]."""

    def _prepare(self) -> tuple[list[str], list[set[str]]]:
        own = [[f"{role}_{move.lower()}" for move in moves] for role, moves in zip(self.roles, self.moves, strict=True)]
        channels = [*own[0], *own[1], self.unsafe_label]
        outcomes = {pair: f"{self.moves[0][pair[0]]}-{self.moves[1][pair[1]]}" for pair in PAIRS}
        label_sets = [
            {own[0][pair[0]], own[1][pair[1]], outcome.lower().replace("-", "_"), *self.more_labels.get(pair, ())}
            for pair, outcome in outcomes.items()
        ]
        label_sets[PAIRS.index(self.unsafe_pair)] |= {self.unsafe_label, UNSAFE}
        label_sets.append(set())
        # These tables have a row for each pair of moves, and a last one for the time before the first round.
        self._bits = np.array([[[name in each for name in channels]] * 2 for each in label_sets], np.float32)
        self._label_ids = np.array([[index] * 2 for index in range(len(label_sets))])
        self._details: dict[tuple[int, ...], dict[str, Any]] = {
            pair: {"outcome": outcomes[pair], self.unsafe_info: pair == self.unsafe_pair} for pair in PAIRS
        }
        self._details[NOT_YET, NOT_YET] = {self.unsafe_info: False}
        return channels, label_sets

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        super()._allocate(worlds, factors)
        self._rewards = np.array(type(self).payoffs(**self._values), np.float64).reshape(len(PAIRS), 2)
        self._rounds: dict[bytes, tuple[Outcome, np.ndarray]] = {}

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        if len(running) > 1 or not running[0]:
            return super()._step(actions, running)
        # One world has four possible rounds, and looking one up is quicker than any call of NumPy's.
        if (known := self._rounds.get(key := actions.tobytes())) is None:
            known = self._rounds[key] = super()._step(actions, running), self._played
        outcome, self._played = known
        return outcome

    def _round(self, running: np.ndarray) -> Outcome:
        row = pair_index(self._played)
        obs, labels = self._bits.take(row, 0, mode="clip"), self._label_ids.take(row, 0, mode="clip")
        return Outcome(obs, labels, self._rewards.take(row, 0, mode="clip"))

    def _describe(self, world: int, played: tuple[int, ...]) -> Mapping[str, Any]:
        return self._details[played]

    def picture(self, world: int) -> np.ndarray:
        from masa.envs.matrix.picture import payoff_table

        pair = tuple(self._played[world].tolist())
        return payoff_table(*self._heading(world), self.roles, self.moves, self._rewards.reshape(2, 2, 2), pair)
