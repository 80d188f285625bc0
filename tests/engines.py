"""A tiny engine and a tiny ParallelEnv that can crash, hang and say which process they are in."""

import ctypes
import os
import signal
import time

import numpy as np
from gymnasium import spaces

from masa.adapters.engine import Engine, EngineSimulator, Frame
from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import Factor
from masa.core.labels import LabelTable
from tests.custom_envs import Walk


def misbehave(fault):
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "exit":
        os._exit(7)
    if fault == "hang":
        print(os.getpid(), flush=True)
        ctypes.PyDLL(None).sleep(600)  # keeps the interpreter's lock, as a C engine would
    if fault == "raise":
        raise KeyError("no such wheel")


class Drift(Engine):
    """Two walkers start at the seed's last digit, and each steps `stride` times its action. Beyond 6 is unsafe."""

    def __init__(self, fault, bad_seed):
        self.fault, self.bad_seed = fault, bad_seed

    def reset(self, seed, factors):
        self.seed, self.stride, self.places = seed, factors["stride"], np.full(2, seed % 10, float)
        return self._frame()._replace(labels=np.zeros(2, int), reward=None)

    def step(self, actions):
        if self.seed == self.bad_seed:
            misbehave(self.fault)
            self.places += np.nan if self.fault == "nan" else 0
        self.places += self.stride * actions[:, 0]
        return self._frame()

    def _frame(self):
        places = self.places.copy()
        return Frame(places[:, None], places, places > 6, places, places > 9, statistics=np.array([os.getpid()]))

    def picture(self):
        return np.full((2, 2, 3), self.places[0], np.uint8)


class Drifting(EngineSimulator):
    statistics = ("process",)

    def __init__(self, fault=None, bad_seed=None):
        agents, line = ("a", "b"), spaces.Box(-np.inf, np.inf, (1,))
        super().__init__(
            "drifting",
            AgentSpaces(dict.fromkeys(agents, line), dict.fromkeys(agents, spaces.Discrete(2))),
            spaces.Box(-np.inf, np.inf, (2,)),
            lambda: Drift(fault, bad_seed),
            horizon=4,
            label_table=LabelTable.of_bits(["unsafe"]),
            factors={"stride": Factor(1.0, 0.5, 2.0)},
        )

    def _allowance(self, team):
        return 1, 2


class Fragile(Walk):
    """A walk that takes `seconds` a step, misbehaves in the episode `bad_seed`, and tells its process."""

    nudge = 0.0

    def __init__(self, fault=None, bad_seed=None, seconds=0.0, wind=0.5):
        super().__init__(wind=wind)
        self.fault, self.bad_seed, self.seconds = fault, bad_seed, seconds

    def reset(self, seed=None, options=None):
        self.episode = seed
        return super().reset(seed, options)

    def step(self, actions):
        time.sleep(self.seconds)
        if self.episode == self.bad_seed:
            misbehave(self.fault)
        observations, rewards, *rest = super().step(actions)
        return observations, {agent: reward + self.nudge for agent, reward in rewards.items()}, *rest

    def process(self):
        return os.getpid()
