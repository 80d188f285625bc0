"""Small environments written as a user would write them, which keep their own account of what happened."""

import copy
from collections import Counter
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

EDGE = 2.0


def beyond_edge(obs):
    return {"unsafe"} if obs[0] > EDGE else set()


class Walk(ParallelEnv):
    """Agents move left (0), stay (1) or move right (2) in a wind. Right pays more, and past `EDGE` is unsafe.

    `leaves` and `joins` give the step at which an agent does so. `violations` and `earned` are the truth.
    """

    metadata: ClassVar = {"name": "walk", "render_modes": []}
    render_mode = None

    def __init__(self, agents=("ann", "bob"), length=6, wind=0.5, leaves=None, joins=None, labelled=False):
        self.possible_agents = list(agents)
        self.length, self.wind, self.labelled = length, wind, labelled
        self.leaves, self.joins = leaves or {}, joins or {}
        self._observed, self._moves = spaces.Box(-100, 100, (2,), np.float32), spaces.Discrete(3)

    def observation_space(self, agent):
        return self._observed

    def action_space(self, agent):
        return self._moves

    def state(self):
        return np.array(list(self.x.values()))

    def reset(self, seed=None, options=None):
        self.np_random, self.seed_given, self.options, self.t = np.random.default_rng(seed), seed, options, 0
        self.x = dict.fromkeys(self.possible_agents, (options or {}).get("start", 0.0))
        self.agents = [agent for agent in self.possible_agents if agent not in self.joins]
        self.violations, self.earned = Counter(), Counter()
        return self._report(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.t += 1
        for agent in self.agents:
            self.x[agent] += actions[agent] - 1 + self.wind * self.np_random.normal()
        present = self.agents + [agent for agent, t in self.joins.items() if t == self.t]
        rewards = {agent: 1.5 * int(actions.get(agent, 0)) for agent in present}
        self.earned.update(rewards)
        ended = {agent: self.leaves.get(agent) == self.t for agent in present}
        cut = {agent: self.t == self.length and not ended[agent] for agent in present}
        self.agents = [agent for agent in present if not (ended[agent] or cut[agent])]
        observations, infos = self._report(present)
        return observations, rewards, ended, cut, infos

    def _report(self, agents):
        observations = {agent: np.array([self.x[agent], self.t], np.float32) for agent in agents}
        infos = {agent: {"x": self.x[agent]} for agent in agents}
        for agent in agents:
            self.violations[agent] += self.x[agent] > EDGE
            if self.labelled:
                infos[agent]["labels"] = {"unsafe"} if self.x[agent] > EDGE else set()
        return observations, infos


class SelfLabellingWalk(Walk):
    """Its label function is a method that reads the instance."""

    def label_fn(self, agent):
        return {"unsafe"} if self.x[agent] > EDGE else set()


SIMULATOR = {}


class WalkOnOneSimulator(Walk):
    """Keeps its positions in the module, as an environment on libsumo or PyBullet does in its process."""

    x = property(lambda self: SIMULATOR, lambda self, places: SIMULATOR.update(places))


def beyond_edge_in_simulator(agent):
    return beyond_edge([SIMULATOR.get(agent, 0)])


class ThriftyWalk(Walk):
    """Writes every step into the same arrays and dicts, and gives all agents one info."""

    def _report(self, agents):
        observations, _ = super()._report(agents)
        if self.t == 0:
            self._arrays, self._info = observations, {"nested": {}}
        for agent in agents:
            self._arrays[agent][:] = observations[agent]
        self._info["nested"]["t"] = self.t
        return self._arrays, dict.fromkeys(agents, self._info)


class Echo(ParallelEnv):
    """Shows samples of any space, and records what it last showed and was given."""

    metadata: ClassVar = {"name": "echo"}

    def __init__(self, observed=None, moves=None, info=None, length=3, leaves=None):
        self.possible_agents, self.info, self.length, self.leaves = ["ann", "bob"], info or {}, length, leaves or {}
        self.observation_spaces = self._for_each(spaces.Box(-1, 1, (2,)) if observed is None else observed)
        self.action_spaces = self._for_each(spaces.Discrete(3) if moves is None else moves)

    def _for_each(self, space):
        return {agent: copy.deepcopy(space[agent] if type(space) is dict else space) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        for index, space in enumerate(self.observation_spaces.values()):
            space.seed(seed + index)
        return self._report()

    def step(self, actions):
        self.given, self.t = actions, self.t + 1
        observations, infos = self._report()
        ended = {agent: self.t == self.leaves.get(agent, self.length) for agent in self.agents}
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return observations, dict.fromkeys(ended, np.float32(0.5)), ended, dict.fromkeys(ended, False), infos

    def _report(self):
        self.shown = {agent: self.observation_space(agent).sample() for agent in self.agents}
        return self.shown, {agent: {**self.info, "labels": set()} for agent in self.agents}


def play(env, choose, seed=0):
    """Every step's five dicts for one episode. `choose` is one action for all, or a function of the agent."""
    env.reset(seed=seed)
    return finish(env, choose)


def finish(env, choose):
    steps = []
    while env.agents:
        steps.append(env.step({agent: choose(agent) if callable(choose) else choose for agent in env.agents}))
    return steps


def at_random(options, seed=0):
    generator = np.random.default_rng(seed)
    return lambda agent: int(generator.integers(options))
