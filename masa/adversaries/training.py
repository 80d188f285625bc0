"""`train_attack`: find the attack that hurts a frozen victim most."""

from collections.abc import Mapping, Sequence
from typing import Any

from masa.adapters.foreign import as_batched
from masa.adversaries.factor_search import ranges_of, search_factors
from masa.adversaries.game import AttackerGame
from masa.adversaries.objectives import Objective
from masa.core.checks import known_keywords, one_of
from masa.core.seeds import checked_seed
from masa.learners.registry import find
from masa.learners.training import train
from masa.policies.base import Policy, as_policy
from masa.policies.networks import Architecture
from masa.policies.trained import TrainedPolicy
from masa.wrappers.attack import Attack
from masa.wrappers.gradient import AdaptiveAction
from masa.wrappers.takeover import Traitor

LEARNED = ("traitor", "adaptive_action", "environment_shift")


def train_attack(
    attack: str,
    env: Any,
    victim: Any,
    *,
    objective: str = "reward",
    budget: str | None = None,
    agents: Any = None,
    epsilon: float | None = None,
    factors: Mapping[str, Any] | None = None,
    tolerance: float = 0.5,
    steps: int | None = None,
    seed: int = 0,
    algorithm: str = "mappo",
    **training: Any,
) -> Any:
    """Return `env` under an attack that has been fitted to `victim`, on other episodes than `evaluate` plays.

    The result's `.adversary` can be saved and used again; an `EnvironmentShift` has its factors in `.shift`.

    Args:
        attack: `"traitor"`, `"adaptive_action"` or `"environment_shift"`.
        objective: `"reward"` lowers the return, `"cost"` breaks budgets, and `"stealth"` breaks them while keeping
            the return.
        budget: The name of the one budget to go after; by default, all.
        agents: Whom to attack. By default a traitor is the judged team's first agent, and adaptive action hits it all.
        epsilon: For adaptive action, the most that an observed value may move; by default 0.1.
        factors: For a shift, `{name: (low, high)}`; by default the ranges that the environment declares.
        tolerance: For stealth, the share of the victim's lead over random play that breaking every budget is worth.
        steps: How long to train or search.
        algorithm: The learner, which takes `training` as in `train`.
    """
    attack = one_of("learned attack", attack, LEARNED)
    settings = [*find(algorithm)[1].kind.model_fields, *(train.__kwdefaults__ or ())]
    accepted = ["progress"] if attack == "environment_shift" else settings
    known_keywords(f"train_attack({attack!r})", training, [*(train_attack.__kwdefaults__ or ()), *accepted])
    layer, victim, seed = as_batched(env), as_policy(victim), checked_seed(seed)
    applies = {"epsilon": attack == "adaptive_action", "factors": attack == "environment_shift"}
    for name, value in {"epsilon": epsilon, "factors": factors, "agents": agents}.items():
        if value is not None and not applies.get(name, attack != "environment_shift"):
            raise ValueError(f"{name}={value!r} has no meaning for {attack}. Leave it out.")
    if attack == "environment_shift":
        ranges = ranges_of(layer, factors)
        return search_factors(
            layer, victim, Objective(objective, layer, victim, budget, tolerance, seed), ranges, steps, seed
        )

    def attacked(adversary: Policy, **options: Any) -> Attack:
        if attack == "traitor":
            return Traitor(layer, adversary, agents=agents)
        return AdaptiveAction(layer, victim, adversary, 0.1 if epsilon is None else epsilon, agents=agents, **options)

    goal = Objective(objective, layer, victim, budget, tolerance, seed)
    for_reward = goal.name == "reward"
    # A coarser search while training costs the final attack little, and saves most of the time.
    game = AttackerGame(lambda puppet: attacked(puppet, iterations=1 + for_reward, fallback=for_reward), victim, goal)
    if steps is None:
        steps = (300_000 if layer.batched else 30_000) if game.width(2) > 1 else 10_000
    if goal.name == "stealth" and algorithm == "mappo" and not set(training) & set(Architecture.model_fields):
        training = _starting_as(victim, game.team) | training
    # Only a team's value outlives its members, and an attacker that dies is still paid.
    training.setdefault("team_reward", True)
    adversary = train(algorithm, game, steps=steps, seed=seed, **training)
    adversary.training["attack"] = {
        "name": attack,
        "objective": goal.name,
        "budget": budget,
        "agents": list(map(str, game.team)),
    }
    return attacked(adversary)


def _starting_as(victim: Policy, agents: Sequence[Any]) -> dict[str, Any]:
    """Arguments for `train` that start an adversary as a copy of the victim, where that is possible.

    It then begins by changing nothing, and need not learn the whole task again in order to keep the return.
    """
    for team in victim.training.get("teams", ()) if isinstance(victim, TrainedPolicy) else ():
        if team["agents"] == list(map(str, agents)) and team["algorithm"].startswith(("mappo", "ippo")):
            return {name: team["settings"][name] for name in Architecture.model_fields} | {"start_from": victim}
    return {}
