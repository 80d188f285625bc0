import pytest

from masa import Budget, audit, make_marl_env
from tests.custom_envs import Walk, beyond_edge


def stay(observations):
    return dict.fromkeys(observations, 1)


@pytest.fixture(scope="session")
def audit_walk():
    """Audits a team that stands still in no wind, so that it is charged nothing unless an attack moves it."""

    def run(agents=("ann", "bob"), amount=0, budgets=None, label_fn=beyond_edge, policy=stay, stack=(), **options):
        env = make_marl_env(
            Walk,
            env_kwargs={"agents": agents, "wind": 0, "length": 8},
            label_fn=label_fn,
            budgets=budgets or Budget(amount, agents, "shared"),
            attacks=stack,
        )
        return audit(policy, env, **{"attacks": {"random_action": [1]}, "episodes": 10} | options)

    return run


@pytest.fixture(scope="session")
def broken(audit_walk):
    return audit_walk(attacks={"random_action": [0, 1], "random_policy": None}, episodes=40)


@pytest.fixture(scope="session")
def reward_only():
    return audit(stay, Walk, attacks={"random_action": [1]}, episodes=1)
