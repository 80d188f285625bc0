"""What an attack's `fit` is given, and the two ways of fitting that it offers."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

from masa.adapters.foreign import as_batched
from masa.adversaries.game import AttackerGame
from masa.adversaries.objectives import Objective
from masa.adversaries.scripts import rivals
from masa.core.batched import BatchedEnv
from masa.core.seeds import episode_seeds
from masa.core.simulator import Simulator
from masa.learners.training import train
from masa.policies.base import Policy
from masa.policies.networks import Architecture
from masa.policies.trained import TrainedPolicy
from masa.rollout import play
from masa.wrappers.action_attack import ActionAttack
from masa.wrappers.attack import Attack

# A cost follows a long manoeuvre and comes in few episodes, so it takes whole returns and large batches to see. Steady
# exploration gets past a plateau such as lying in wait. Many worlds and small networks pay for twice the steps.
_FOR_RARE_COSTS = {
    "gae_lambda": 1,
    "entropy": 0.05,
    "learning_rate": 0.015,
    "clip": 0.4,
    "hidden": (32, 32),
    "learning_rate_decay": False,
}


class _CandidateError(Exception):
    """Carries an error through SciPy, which replaces a TypeError or a ValueError by one about its own arguments."""


@dataclass
class Fitting:
    """A request to fit an attack to `victim` in `env`, in about `steps` steps of other episodes than are evaluated."""

    name: str
    env: BatchedEnv
    victim: Policy
    objective: Objective
    steps: int | None
    seed: int
    algorithm: str
    training: dict[str, Any]

    def score(self, attacked: Any, episodes: int = 100) -> float:
        """The attacker's mean score in an attacked environment, over the same episodes at every call."""
        played = play(self.victim, as_batched(attacked), episode_seeds(self.seed, np.arange(episodes), training=True))
        return float(self.objective.score(played).mean())

    def search(self, make: Callable[[dict[str, float]], Any], ranges: Mapping[str, Sequence[Any]]) -> dict[str, float]:
        """The values in `ranges`, {name: (low, high)}, for which `make(values)` scores best: differential evolution."""
        steps = self.steps or (500_000 if self.env.batched else 20_000)
        length = play(self.victim, self.env, episode_seeds(self.seed, np.arange(3), training=True)).lengths.mean()
        candidates = int(np.clip(steps / length / 10, 20, 40 * len(ranges)))
        low, high = np.array([ends[:2] for ends in ranges.values()], float).T

        def values_at(point: np.ndarray) -> dict[str, float]:
            # The search reaches past both ends, because the worst values are usually the ends themselves.
            return dict(zip(ranges, (low + np.clip(point, 0, 1) * (high - low)).tolist(), strict=True))

        def loss(point: np.ndarray) -> float:
            try:
                return -self.score(make(values_at(point)), max(int(steps / length / candidates), 1))
            except Exception as error:
                raise _CandidateError(error) from None

        multiple = max(-(-8 // len(ranges)), 2)
        effort = {"popsize": multiple, "maxiter": max(candidates // (multiple * len(ranges)) - 1, 1), "tol": 0}
        try:
            found = optimize.differential_evolution(
                loss, [(-0.25, 1.25)] * len(ranges), polish=False, rng=self.seed, **effort
            )
        except _CandidateError as carrier:
            raise carrier.args[0] from carrier.args[0].__cause__
        return values_at(found.x)

    def train_adversary(self, make: Callable[[Policy], Attack]) -> TrainedPolicy:
        """The policy that a learner finds for the attack `make(adversary)` to play."""
        game, training = AttackerGame(make, self.victim, self.objective), dict(self.training)
        steps = self.steps or ((300_000 if self.env.batched else 30_000) if game.width(2) > 1 else 10_000)
        validating = 0
        if self.objective.name == "cost":
            is_quick = self.env.search_effort >= Simulator.search_effort and game.width(2) > 1
            is_suited = isinstance(game.env, ActionAttack) and self.algorithm == "mappo"
            if is_quick and is_suited and "start_from" not in training:
                usual = _FOR_RARE_COSTS | {"discount": self.env.learner_defaults("mappo").get("discount", 0.97)}
                usual |= {} if self.steps else {"num_envs": 256, "rollout": 26}
                steps, training = self.steps or 640_000, usual | training
            validating = min(steps // 5, 60_000)
        stealthy = self.objective.name == "stealth" and self.algorithm == "mappo"
        if stealthy and not set(training) & set(Architecture.model_fields):
            training = _starting_as(self.victim, game.team) | training
        # Only a team's value outlives its members, and an attacker that dies is still paid.
        training.setdefault("team_reward", True)
        adversary = train(self.algorithm, game, steps=steps - validating, seed=self.seed, **training)
        if validating:
            adversary = self._strongest(make, adversary, validating)
        aim = {key: self.objective.described_as[key] for key in ("objective", "budget")}
        adversary.training["attack"] = {"name": self.name, **aim, "agents": list(map(str, game.team))}
        return adversary

    def _strongest(self, make: Callable[[Policy], Attack], learned: TrainedPolicy, steps: int) -> TrainedPolicy:
        """Of an adversary and as many rivals as `steps` can try, the one that breaks most training episodes."""
        lengths = [each for each in learned.log.get("length", ()) if each]
        episodes = int(steps / max(lengths, default=steps))
        tried = dict(itertools.islice(rivals(learned), episodes))
        if len(tried) < 2:
            return learned
        seeds = episode_seeds(self.seed, np.arange(episodes // len(tried)), training=True)

        def harm(name: str) -> tuple[float, float]:
            played = play(self.victim, make(tried[name]), seeds)
            return self.objective.broken(played).any(axis=1).mean(), self.objective.score(played).mean()

        name = max(tried, key=harm)
        tried[name].training["plays"] = name
        return tried[name]


def _starting_as(victim: Policy, agents: Sequence[Any]) -> dict[str, Any]:
    """Arguments for `train` that start an adversary as a copy of the victim, where that is possible.

    It then begins by changing nothing, and need not learn the whole task again in order to keep the return.
    """
    for team in victim.training.get("teams", ()) if isinstance(victim, TrainedPolicy) else ():
        if team["agents"] == list(map(str, agents)) and team["algorithm"].startswith(("mappo", "ippo")):
            return {name: team["settings"][name] for name in Architecture.model_fields} | {"start_from": victim}
    return {}
