"""Tiny tasks whose best return is known, on arrays, so that a thousand steps take no longer than one."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.labels import LabelTable
from masa.core.simulator import Outcome, Simulator
from tests.tasks import box


class ArrayTask(Simulator):
    """Subclasses give the spaces, `see()` [W, A, D] and `play(actions)`, which returns the team's reward [W].

    `cues` [W, A] holds one of -1, -0.5, 0.5 and 1 for each agent. Training and evaluation meet the same ones.
    """

    deterministic, _per_world = True, ("cues", "t")

    def __init__(self):
        layout, labels = AgentSpaces(self.observed, self.moves), LabelTable([set()])
        state = box(len(self.moves) + 1)
        super().__init__(type(self).__name__, layout, state, horizon=self.length, label_table=labels, factors={})

    def _allocate(self, worlds, factors):
        self.cues, self.t = np.zeros((worlds, len(self.moves))), np.zeros((worlds, 1))

    def _reset(self, seeds, mask):
        digits = seeds[mask, None] // 4 ** np.arange(len(self.moves)) % 4
        self.cues[mask], self.t[mask] = np.array([-1, -0.5, 0.5, 1])[digits], 0
        return self._report(None, None)

    def _step(self, actions, running):
        reward, ended = self.play(actions) * running, self.ends(actions)
        self.t[running] += 1
        return self._report(*(np.repeat(each[:, None], len(self.moves), axis=1) for each in (reward, ended)))

    def _report(self, reward, ended):
        return Outcome(self.see().astype(np.float32), np.zeros(self.cues.shape, np.int64), reward, ended)

    def ends(self, actions):
        return self.t[:, 0] + 1 == self.length

    def state_worlds(self):
        return np.hstack([self.cues, self.t / self.length], dtype=np.float32)


class Aim(ArrayTask):
    """Each agent should move to 10 + 4 times its cue; `two` must also pick the cue's sign. The best return is 0."""

    length = 2
    observed: ClassVar = {"one": box(1), "two": box(1)}
    moves: ClassVar = {
        "one": spaces.Box(5, 15, (1,), np.float32),
        "two": spaces.Dict({"move": spaces.Box(5, 15, (1,), np.float32), "sign": spaces.Discrete(2)}),
    }

    def see(self):
        return (self.cues * (-1) ** self.t)[:, :, None]

    def play(self, actions):
        cues, moves, sign = self.see()[:, :, 0], actions[:, [0, 1], [0, 1]], actions[:, 1, 0]
        assert (np.abs(moves[self.current.running] - 10) <= 5).all()
        return -np.abs(moves - 10 - 4 * cues).sum(axis=1) / 4 - (sign != (cues[:, 1] > 0))


class Recall(ArrayTask):
    """A sign is shown at reset and must be repeated three steps later. Without memory the return is 0.5 at best."""

    length = 4
    observed: ClassVar = {"agent": box(2)}
    moves: ClassVar = {"agent": spaces.Discrete(2)}

    def see(self):
        return np.stack([np.sign(self.cues) * (self.t == 0), self.t / 4], axis=2)

    def play(self, actions):
        return 1.0 * ((self.t == 3) & (actions[:, 0] == (self.cues > 0)))[:, 0]


class Quit(ArrayTask):
    """One step: quitting pays 2 and terminates, and going on pays 1 and is only cut short, so it is worth far more."""

    length = 1
    observed: ClassVar = {"agent": box(1)}
    moves: ClassVar = {"agent": spaces.Discrete(2)}

    def see(self):
        return np.zeros((len(self.t), 1, 1))

    def state_worlds(self):
        return np.zeros((len(self.t), 2), np.float32)

    def ends(self, actions):
        return actions[:, 0, 0] == 1

    def play(self, actions):
        return 1.0 + self.ends(actions)


class Errands(ArrayTask):
    """For ten steps, each of three agents may work, which earns the team 1 and is labelled `work`."""

    length = 10
    observed: ClassVar = {agent: box(1) for agent in "abc"}
    moves: ClassVar = {agent: spaces.Discrete(2) for agent in "abc"}

    def __init__(self):
        super().__init__()
        self.label_table = LabelTable.of_bits(["work"])

    def see(self):
        return np.repeat(self.t[:, :, None] / self.length, 3, axis=1)

    def play(self, actions):
        return actions[:, :, 0].sum(axis=1, dtype=float)

    def _step(self, actions, running):
        return super()._step(actions, running)._replace(labels=actions[:, :, 0].astype(np.int64))
