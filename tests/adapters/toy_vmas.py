"""A small simulator with VMAS's interface and habits: one generator for all its instances, and batch-wide draws."""

import functools
import random
import sys
from types import SimpleNamespace

import numpy as np
import torch
from gymnasium import spaces


def _states():
    return [torch.get_rng_state(), np.random.get_state(), random.getstate()]


def _restore(states):
    torch.set_rng_state(states[0])
    np.random.set_state(states[1])
    random.setstate(states[2])


def _on_shared_generators(method):
    @functools.wraps(method)
    def swapped(*arguments, **keywords):
        outside = _states()
        _restore(Environment.vmas_random_state)
        result = method(*arguments, **keywords)
        Environment.vmas_random_state[:] = _states()
        _restore(outside)
        return result

    return swapped


class Ball:
    def __init__(self, name, worlds):
        self.name, self.shape = name, SimpleNamespace(circumscribed_radius=lambda: 0.1)
        sizes = {"pos": 2, "vel": 2, "rot": 1, "ang_vel": 1}
        self.state = SimpleNamespace(**{key: torch.zeros(worlds, size) for key, size in sizes.items()})


class World:
    def __init__(self, worlds):
        self.entities = [Ball("left", worlds), Ball("right", worlds)]

    def get_distance(self, entity_a, entity_b, env_index=None):
        return (entity_a.state.pos - entity_b.state.pos).norm(dim=1) - 0.2

    def collides(self, a, b):
        return bool(((a.state.pos - b.state.pos).norm(dim=1) <= 0.2).any())


class Meet:
    """Two balls roll towards the origin. A bump costs 1, and the count of the last one is never cleared."""

    def make_world(self, worlds):
        self.world, self.bumped, self.goal = World(worlds), torch.zeros(worlds), torch.zeros(2)
        return self.world

    def env_reset_world_at(self, index):
        rows = slice(None) if index is None else slice(index, index + 1)
        for ball in self.world.entities:
            ball.state.pos[rows], ball.state.vel[rows] = torch.empty_like(ball.state.pos[rows]).uniform_(-1, 1), 0

    def move(self, actions):
        for ball, action in zip(self.world.entities, actions, strict=True):
            assert action.abs().max() <= 1
            ball.state.vel = ball.state.vel / 2 + action / 8
            ball.state.pos = ball.state.pos + ball.state.vel
        self.bumped = torch.zeros_like(self.bumped)
        if self.world.collides(*self.world.entities):
            self.bumped[self.world.get_distance(*self.world.entities) <= 0.2] = 1

    def observation(self, ball):
        return torch.cat([ball.state.pos - self.goal, ball.state.vel], dim=1)

    def info(self, ball):
        return {"bumped": self.bumped.clone(), "position": ball.state.pos.clone()}

    def done(self):
        return self.world.entities[0].state.pos.norm(dim=1) < 0.05


class Environment:
    vmas_random_state = _states()

    @_on_shared_generators
    def __init__(self, scenario, num_envs, max_steps=8):
        self.scenario, self.num_envs, self.max_steps, self.device = scenario(), num_envs, max_steps, torch.device("cpu")
        self.world = self.scenario.make_world(num_envs)
        self.agents = self.world.entities
        self.reset.__wrapped__(self, 0)

    @_on_shared_generators
    def reset(self, seed):
        torch.manual_seed(seed)
        self.scenario.env_reset_world_at(None)
        self.steps = torch.zeros(self.num_envs)
        return self.get_from_scenario.__wrapped__(self, True, False, True, False)

    @_on_shared_generators
    def get_from_scenario(self, *wanted):
        return [[read(ball) for ball in self.agents] for read in (self.scenario.observation, self.scenario.info)]

    @_on_shared_generators
    def step(self, actions):
        self.scenario.move(actions)
        self.steps += 1
        seen, infos = self.get_from_scenario.__wrapped__(self)
        rewards = [-ball.state.pos.norm(dim=1) - self.scenario.bumped for ball in self.agents]
        return seen, rewards, self.scenario.done(), self.steps >= self.max_steps, infos

    def get_agent_observation_space(self, agent, obs):
        if isinstance(obs, dict):
            return spaces.Dict({key: self.get_agent_observation_space(agent, part) for key, part in obs.items()})
        return spaces.Box(-np.inf, np.inf, obs.shape[1:])

    def get_agent_action_space(self, agent):
        return spaces.Box(-1, 1, (2,))


def install(monkeypatch):
    monkeypatch.setitem(sys.modules, "vmas.simulator.environment", sys.modules[__name__])
