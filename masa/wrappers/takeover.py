"""Attacks that put another action in place of an agent's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from masa.adapters.foreign import as_batched
from masa.core.checks import known_agents, number
from masa.core.choosing import random_actions
from masa.policies.base import Player, as_policy
from masa.wrappers.action_attack import ActionAttack
from masa.wrappers.attack import AttackTurn, NothingToAttackError, Steps
from masa.wrappers.spec import AttackSpec, by_probability


class RandomAction(ActionAttack):
    """With `probability`, drawn for each agent and step, replaces an action by a uniform legal one."""

    stream_name = "RandomAction"

    def __init__(self, env: Any, probability: float, *, agents: Any = None, steps: Steps = None) -> None:
        self.probability = number("probability", probability, 0, 1)
        super().__init__(env, strength=self.probability, agents=agents, steps=steps)

    def perturb(self, actions: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return np.where(turn.struck(), random_actions(self.layout, turn.legal, turn.draws), actions)


class RandomPolicy(RandomAction):
    """`agents`, by default the first of the judged team, play uniformly at random, at that share of the steps."""

    def __init__(self, env: Any, *, probability: float = 1, agents: Any = None, steps: Steps = None) -> None:
        layer = as_batched(env)
        super().__init__(layer, probability, agents=layer.team[:1] if agents is None else agents, steps=steps)


class Traitor(ActionAttack):
    """`agents`, by default the first of the judged team, follow `adversary`: any policy, or one from `train_attack`.

    With a `probability` below 1 the adversary has control at only that share of the steps.
    """

    stream_name = "Traitor"

    def __init__(
        self, env: Any, adversary: Any, *, probability: float = 1, agents: Any = None, steps: Steps = None
    ) -> None:
        layer = as_batched(env)
        self.adversary = as_policy(adversary)
        agents = agents_of(self.adversary, agents, layer.team[:1], layer)
        self.probability = number("probability", probability, 0, 1)
        super().__init__(layer, strength=self.probability, agents=agents, steps=steps)
        self.functions = self.adversary.functions
        self.player = Player(self.adversary, self.inner, self.attacked, self._stream_name)

    def width(self, wanted: int, *, asked: bool = True) -> int:
        return super().width(min(wanted, self.adversary.most_worlds or wanted), asked=asked)

    def perturb(self, actions: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return np.where(turn.struck(), self.player.choose(turn), actions)


def trained_for(adversary: Any) -> Mapping[str, Any]:
    """What `train_attack` recorded of an adversary's purpose, or nothing."""
    record = getattr(adversary, "training", None)  # a flag, on a policy that is also a torch module
    return record.get("attack", {}) if isinstance(record, Mapping) else {}


def agents_of(adversary: Any, agents: Any, default: Any, env: Any) -> Any:
    """The agents asked for; failing that, those that the adversary was trained to attack; failing that, `default`."""
    if agents is not None:
        return agents
    trained = trained_for(adversary).get("agents", ())
    return [agent for agent in env.possible_agents if str(agent) in trained] or default


def can_learn(env: Any, agents: Any = None) -> None:
    """The need of an attack whose adversary is trained on the observations of `agents`."""
    for agent in env.team if agents is None else known_agents(agents, env.possible_agents):
        env.layout.observations[env.layout.index[agent]].require_flat("A trained adversary", NothingToAttackError)


def _fit_traitor(fitting: Any, agents: Any = None) -> Any:
    return fitting.train_adversary(lambda adversary: Traitor(fitting.env, adversary, agents=agents))


SPECS: tuple[AttackSpec, ...] = (
    by_probability("random_action", "Some actions are replaced by random ones", RandomAction, side="beneath"),
    by_probability(
        "random_policy", "One agent plays at random", RandomPolicy, strengths=(1,), each_agent=True, threat="takeover"
    ),
    by_probability(
        "traitor",
        "One agent follows an adversary",
        Traitor,
        strengths=(0.1, 0.25, 0.5, 1),
        needs=[can_learn],
        fit=_fit_traitor,
        fits="adversary",
        weakest_agent=True,
        threat="takeover",
    ),
)
