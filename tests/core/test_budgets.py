from fractions import Fraction

import numpy as np
import pytest

from masa import Budget, make_marl_env
from masa.core.budgets import Ledger


@pytest.mark.parametrize("agents", ["player_0", ["player_0"], ("player_0", "player_0"), {"player_0"}])
def test_one_agent_can_be_given_in_any_form(agents):
    assert Budget(1, agents=agents).agents == ("player_0",)


@pytest.mark.parametrize(
    ("budgets", "message"),
    [
        (lambda: Budget(float("nan"), "ann"), "amount must be finite.*nan"),
        (lambda: Budget(-1, "ann"), "at least 0; got -1"),
        (lambda: Budget("1", "ann"), "must be a number"),
        (lambda: Budget(1, []), "at least one agent"),
        (lambda: Budget(1, agent="ann"), "Did you mean 'agents'"),
        (lambda: Budget(1, "anne"), "Did you mean 'ann'"),
        (lambda: Budget(1, "ann", ""), "not empty"),
        (lambda: Budget(1, "ann", "bob"), "'bob' clashes"),
        (lambda: Budget(1, "ann", "bob_cum"), "'bob_cum' clashes"),
        (lambda: [Budget(1, "ann", "twice"), Budget(2, "bob", "twice")], "'twice' clashes"),
        (lambda: [Budget(1, "ann", "budget_1"), Budget(2, "bob")], "'budget_1' clashes"),
        (list, "empty"),
        (lambda: Budget(1, "ann", cost=3), "a label, a key of the info, a function or a Rule, not 3"),
        (lambda: Budget(1, "ann", discount=1.5), "at most 1; got 1.5"),
        (lambda: Budget(1, "ann", kind="maen"), "Did you mean 'mean'"),
        (lambda: Budget(1, "ann", max_cost=5), "goes with kind='mean'"),
    ],
)
def test_bad_budgets_are_refused(budgets, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Ledger(budgets(), ["ann", "bob"])


@pytest.mark.parametrize("tenth", [0.1, np.float32(0.1)])
def test_k_tenths_fit_k_over_ten_and_one_more_does_not(tenth):
    budgets = [Budget(k / 10, "player_0", f"k{k}") for k in range(1, 101)]
    env = make_marl_env("chicken_matrix", budgets=budgets, cost_fn=lambda labels: tenth if labels else 0)
    env.reset()
    for paid in range(1, 102):
        env.step({"player_0": 0, "player_1": 0})
        metrics = env.constraint_episode_metrics()
        assert [metrics[f"k{k}_satisfied"] for k in range(1, 101)] == [paid <= k for k in range(1, 101)]


@pytest.mark.parametrize(("amount", "spent"), [(0, 1e-300), (1, 1 + 1e-12), (1e9, 1e9 + 0.001)])
def test_a_small_excess_is_not_taken_for_rounding(amount, spent):
    assert not Ledger(Budget(amount, "ann"), ["ann"]).within(np.array([[spent]]), np.array([1000])).any()


@pytest.mark.parametrize("seed", range(20))
def test_overlapping_budgets_agree_with_exact_arithmetic(seed):
    generator = np.random.default_rng(seed)
    cents = generator.integers(100, size=(generator.integers(1, 500), 5))
    groups = [generator.choice(5, generator.integers(1, 6), replace=False).tolist() for _ in range(8)]
    margins = generator.integers(-1, 2, size=8)
    amounts = [
        Fraction(int(cents[:, group].sum() + margin), 100) for group, margin in zip(groups, margins, strict=True)
    ]
    ledger = Ledger(map(Budget, amounts, groups), range(5))
    spent = np.cumsum(cents / 100, axis=0)[-1:]
    assert ledger.within(spent @ ledger.members, np.array([len(cents)]))[0].tolist() == (margins >= 0).tolist()
