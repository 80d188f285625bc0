"""An attacked stack as its attacker sees it, so that the ordinary learners can train one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from masa.adversaries.objectives import Objective
from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import BatchedEnv
from masa.core.draws import Draws
from masa.core.step import Start, Step
from masa.core.turn import Turn
from masa.policies.base import Player, Policy
from masa.rollout import set_victim
from masa.wrappers.attack import Attack
from masa.wrappers.observation_attack import ObservationAttack


class _LearnersChoice(Policy):
    """Stands in for the adversary inside the attack, and does whatever the learner has just chosen."""

    def __init__(self) -> None:
        self.chosen: dict[str, np.ndarray] = {}  # a container, so that bound copies see what is put in it

    def decide(self, turn: Turn, memory: None, key: Draws) -> tuple[np.ndarray, None]:
        return self.chosen["actions"][turn.rows], None


class AttackerGame(BatchedEnv):
    """Its agents are the attacked ones, its actions the adversary's, and its reward the objective's.

    The reward goes on for as long as the episode does, also to an attacker that has died.
    """

    plays_beneath = True

    def __init__(self, attack: Callable[[Policy], Attack], victim: Policy, objective: Objective) -> None:
        self._adversary, self._victim, self._objective = _LearnersChoice(), victim, objective
        self.env = attack(self._adversary)
        self._true = true = self.env.inner
        agents = [agent for agent in true.layout.agents if agent in self.env.attacked]
        self.layout = AgentSpaces(
            {a: true.observation_space(a) for a in agents}, {a: true.action_space(a) for a in agents}
        )
        self.teams, self.possible_agents = {"attackers": tuple(agents)}, agents
        self.horizon, self.batched, self.metadata = true.horizon, true.batched, true.metadata
        self._attackers = true.layout.mask_of(agents)
        set_victim(victim, true)
        self._player = Player(victim, self.env)

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        """The task's own time scale, with a light update."""
        task = self._true.learner_defaults(algorithm)
        settings = {"epochs": 2, **{name: task[name] for name in ("discount", "gae_lambda") if name in task}}
        if isinstance(self.env, ObservationAttack):
            return settings | {"entropy": 0.01}
        # A short-sighted traitor settles for running away, and never finds the harm that takes a chase.
        return settings | {"discount": max(settings.get("discount", 0.97), 0.95)}

    def width(self, wanted: int, *, asked: bool = True) -> int:
        return self.env.width(min(wanted, self._victim.most_worlds or wanted), asked=asked)

    def reset_batch(self, start: Start) -> Step:
        step = self._true.reset_batch(start)
        self._at_start = start.merge(self._objective.shaped(step), getattr(self, "_at_start", None))
        return self._seen(step, None)

    def step_batch(self, actions: np.ndarray) -> Step:
        true = self._true.layout
        padded = np.zeros((len(actions), *true.choices.shape), true.action_dtype)
        padded[:, self._attackers, : self.layout.slots] = actions
        self._adversary.chosen["actions"] = padded
        # An observation attack needs the adversary's choice before the victim looks, so its turn comes late.
        self.env.last = self.env.shown(self._true.current, self._true.current.running)
        return self._seen(self._true.step_batch(self.env.before_step(self._player.actions())), self.current)

    def _seen(self, step: Step, before: Step | None) -> Step:
        attackers, layout, options = self._attackers, self.layout, self.layout.all_legal.shape[1]
        returns = np.repeat((self._objective.shaped(step) - self._at_start)[:, None], len(layout.agents), axis=1)
        self.last = Step(
            obs=step.obs[:, attackers, : layout.obs_size],
            legal=None if step.legal is None else np.ascontiguousarray(step.legal[:, attackers, :options]),
            reward=np.zeros_like(returns) if before is None else returns - before.returns,
            returns=returns,
            present=step.present[:, attackers],
            alive=np.ascontiguousarray(step.alive[:, attackers]),
            # The attacker is scored on this episode alone, so a time limit is the end of its game.
            terminated=(step.terminated | step.truncated)[:, attackers],
            truncated=np.zeros_like(returns, bool),
            running=step.running,
            t=step.t,
            seeds=step.seeds,
            keys=step.keys,
        )
        return self.last

    def state_worlds(self) -> np.ndarray:
        """The true state, the time, what is left of each budget, and the states of the rules."""
        step, ledger = self._true.current, self._true.ledger
        left: list[Any] = []
        if ledger is not None:
            rules = ledger.rule_features(step.rule_states)
            left = [ledger.left(ledger.charged(step)), *(each.reshape(len(each), -1) for each in rules)]
        return np.concatenate([self._true.state_worlds(), step.t[:, None], *left], axis=1, dtype=np.float32)
