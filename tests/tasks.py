"""Tiny tasks whose best return is known, written as a user would, and settings that learn them quickly."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

QUICK_PPO = {"hidden": (32,), "learning_rate": 0.03, "epochs": 3, "minibatches": 1}


def in_batches(batches, episodes, length):
    """Arguments for `train`. Its time goes with the number of batches and their length, and little with their width."""
    return {"steps": batches * episodes * length, "num_envs": episodes, "rollout": length + 1}


class Task(ParallelEnv):
    """Subclasses give the spaces, `see(agent)` and `play(actions)`, which returns one reward for everybody."""

    metadata: ClassVar = {"name": "task"}
    length, truncates = 1, False

    def __init__(self):
        self.possible_agents = list(self.moves)

    def observation_space(self, agent):
        return self.observed[agent]

    def action_space(self, agent):
        return self.moves[agent]

    def reset(self, seed=None, options=None):
        self.agents, self.t, self.random = list(self.possible_agents), 0, np.random.default_rng(seed)
        self.deal()
        return {agent: self.see(agent) for agent in self.agents}, {agent: {} for agent in self.agents}

    def deal(self):
        pass

    def leaves(self, agent):
        return False

    def step(self, actions):
        reward, present = self.play(actions), self.agents
        self.t += 1
        over = self.t == self.length
        ended = {agent: self.leaves(agent) or (over and not self.truncates) for agent in present}
        cut = {agent: over and not ended[agent] for agent in present}
        self.agents = [agent for agent in present if not (ended[agent] or cut[agent])]
        observations = {agent: self.see(agent) for agent in present}
        return observations, dict.fromkeys(present, reward), ended, cut, {agent: {} for agent in present}


def box(size):
    return spaces.Box(-1, 1, (size,), np.float32)


class Cues(Task):
    """Unlike agents each earn the team 1 by repeating their own cue. `big` dies after two of four steps.

    The last action would pay most, and is always masked. The best return is (4 + 2 + 2 + 2) / 2 = 5.
    """

    length, truncates, best = 4, True, 5.0
    moves: ClassVar = {"small": spaces.Discrete(3), "big": spaces.Discrete(4, start=1)}
    observed: ClassVar = {
        agent: spaces.Dict({"cue": box(int(space.n) - 1), "action_mask": spaces.MultiBinary(int(space.n))})
        for agent, space in moves.items()
    }

    def deal(self):
        self.cues = {agent: self.random.integers(space.n - 1) for agent, space in self.moves.items()}

    def see(self, agent):
        n = self.moves[agent].n
        return {"cue": np.eye(n - 1, dtype=np.float32)[self.cues[agent]], "action_mask": np.int8(np.arange(n) < n - 1)}

    def leaves(self, agent):
        return agent == "big" and self.t == 2

    def play(self, actions):
        chosen = {agent: action - self.moves[agent].start for agent, action in actions.items()}
        assert all(index < self.moves[agent].n - 1 for agent, index in chosen.items()), "a masked action was played"
        reward = sum(index == self.cues[agent] for agent, index in chosen.items())
        self.deal()
        return float(reward)


class TwoStep(Task):
    """The game of Rashid et al. (2018). The first agent picks a game that pays 7, or one where (1, 1) pays 8."""

    length = 2
    observed: ClassVar = {"first": box(3), "second": box(3)}
    moves: ClassVar = {"first": spaces.Discrete(2), "second": spaces.Discrete(2)}

    def deal(self):
        self.stage = 0

    def see(self, agent):
        return np.eye(3, dtype=np.float32)[self.stage]

    def play(self, actions):
        if self.stage == 0:
            self.stage = 1 + actions["first"]
            return 0.0
        return 7.0 if self.stage == 1 else [[0.0, 1.0], [1.0, 8.0]][actions["first"]][actions["second"]]
