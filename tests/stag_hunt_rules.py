"""The Stag Hunt's rules in plain Python, as exact distributions. Cells are (row, column)."""

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np

MOVES = [(0, -1), (0, 1), (-1, 0), (1, 0), (0, 0)]


class State(NamedTuple):
    players: tuple
    plants: frozenset
    stags: frozenset


class StagHunt(NamedTuple):
    """It takes the environment's own arguments."""

    grid_size: tuple = (5, 5)
    num_agents: int = 2
    num_plants: int = 2
    num_stags: int = 1
    stag_move_prob: float = 0.2
    min_hunters_for_stag: int = 2
    plant_reward: float = 2
    stag_reward: float = 10
    maul_penalty: float = -2

    @property
    def cells(self):
        return list(itertools.product(*map(range, self.grid_size)))

    def state_of(self, observation):
        planes = np.reshape(observation, (*self.grid_size, -1)).transpose(2, 0, 1)
        *players, plants, stags, _ = ([tuple(cell) for cell in np.argwhere(plane).tolist()] for plane in planes)
        return State(tuple(cell for (cell,) in players), frozenset(plants), frozenset(stags))

    def starts(self):
        """The probability of each first state."""
        places = list(itertools.product(self.cells, repeat=self.num_agents))
        return self._respawned({State(players, frozenset(), frozenset()): 1 / len(places) for players in places})

    def step(self, state, actions):
        """Each player's reward, whether each is mauled, and the probability of each next state."""
        moved = [(r + MOVES[a][0], c + MOVES[a][1]) for (r, c), a in zip(state.players, actions, strict=True)]
        players = tuple(new if new in self.cells else old for new, old in zip(moved, state.players, strict=True))
        caught = {stag for stag in state.stags if players.count(stag) >= self.min_hunters_for_stag}
        mauled = [cell in state.stags - caught for cell in players]
        rewards = [
            self.plant_reward * (cell in state.plants) + self.stag_reward * (cell in caught) + self.maul_penalty * hurt
            for cell, hurt in zip(players, mauled, strict=True)
        ]
        state = State(players, state.plants - set(players), state.stags - caught)
        return rewards, mauled, {state: 1.0} if any(mauled) else self._respawned(self._stags_moved(state))

    def _stags_moved(self, state):
        herds = {frozenset(): 1.0}
        for stag in sorted(state.stags):
            row, column = min(state.players, key=lambda cell: abs(cell[0] - stag[0]) + abs(cell[1] - stag[1]))
            ways = {(stag[0] + np.sign(row - stag[0]), stag[1]), (stag[0], stag[1] + np.sign(column - stag[1]))} - {
                stag
            }
            chances = {stag: 1 - self.stag_move_prob} | dict.fromkeys(ways, self.stag_move_prob / len(ways))
            later = Counter()
            for (herd, p), (target, q) in itertools.product(herds.items(), chances.items()):
                blocked = target in {*state.players, *state.plants, *state.stags, *herd}
                later[herd | {stag if blocked else target}] += p * q
            herds = +later
        return {state._replace(stags=herd): p for herd, p in herds.items()}

    def _respawned(self, chances):
        for kind, wanted in (("plants", self.num_plants), ("stags", self.num_stags)):
            later = Counter()
            for state, p in chances.items():
                there = getattr(state, kind)
                free = set(self.cells) - {*state.players, *state.plants, *state.stags}
                choices = list(itertools.combinations(free, min(wanted - len(there), len(free))))
                for cells in choices:
                    later[state._replace(**{kind: there | set(cells)})] += p / len(choices)
            chances = later
        return chances
