"""Audits around wrappers of the user's own, and around functions that read the user's instance."""

import pytest
from pettingzoo.utils import BaseParallelWrapper

from masa import Budget, audit, evaluate, make_marl_env
from masa.wrappers import EnvironmentShift
from tests.custom_envs import Walk, beyond_edge

pytestmark = pytest.mark.filterwarnings("ignore:.*one (episode )?at a time")


class Windy(Walk):
    def __init__(self, wind=0.0):
        super().__init__(wind=wind, length=3)
        self.x = {}

    def reset(self, seed=None, options=None):
        positions, result = self.x, super().reset(seed, options)
        positions.update(self.x)
        self.x = positions  # so that whoever holds it sees every episode
        return result

    @property
    def factor_ranges(self):
        return {"wind": (0.0, 9.0)}


def stay(observations):
    return dict.fromkeys(observations, 1)


def right(observations):
    return dict.fromkeys(observations, 2)


@pytest.mark.parametrize("part", [lambda raw: lambda: raw.x, lambda raw: (lambda x: lambda: x)(raw.x)])
def test_a_shift_is_out_of_reach_of_a_function_that_holds_the_instance_and_so_nothing_is_held(part):
    env = make_marl_env(Windy, label_fn=lambda agent: beyond_edge([positions()[agent]]))
    positions = part(env.unwrapped)
    with pytest.raises(ValueError, match="parameter named `env`"):
        EnvironmentShift(env, {"wind": 9.0})
    report = audit(stay, env, episodes=1, effort=1, attack_steps=1)
    assert "shift" in " ".join(report.details["out_of_reach"])


def test_so_is_one_of_a_policy_that_holds_it_but_not_of_a_function_that_asks_for_it():
    env = make_marl_env(Windy, label_fn=lambda agent, env: beyond_edge([env.x[agent]]))
    shifted, raw = EnvironmentShift(env, {"wind": 9.0}), env.unwrapped
    direct = make_marl_env(Windy, env_kwargs={"wind": 9.0}, label_fn=beyond_edge)
    found, true = (evaluate(stay, each, episodes=6).episodes for each in (shifted, direct))
    assert true["shared_cum_cost"].any() and found.equals(true)
    with pytest.raises(ValueError, match="parameter named `env`"):
        evaluate(lambda seen: {agent: 2 * int(raw.x[agent] < 0) for agent in seen}, shifted, episodes=1)


def walk():
    return make_marl_env(Walk, env_kwargs={"wind": 0.0}, label_fn=beyond_edge, budgets=Budget(0, "ann", "anns"))


@pytest.mark.parametrize(
    "env", [lambda: BaseParallelWrapper(walk()), lambda: make_marl_env(lambda: BaseParallelWrapper(walk()))]
)
def test_counterexamples_are_kept_through_a_wrapper_of_the_users(env):
    bare, wrapped = (audit(right, each, attacks={"random_action": 0.3}, episodes=8) for each in (walk(), env()))
    assert len(bare.counterexamples) > 8 and wrapped.counterexamples.equals(bare.counterexamples)
    found, true = (each.trace(0, 0)[["executed_action", "cost", "anns_cum_cost"]] for each in (wrapped, bare))
    assert found.equals(true)
