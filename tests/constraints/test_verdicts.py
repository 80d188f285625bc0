import numpy as np
import pytest

from masa import Budget, Rule, audit, batched, evaluate, intervals, load_report, make_marl_env
from masa.evaluation import UnseenLabelWarning
from masa.wrappers import RandomPolicy, TraitorSearch
from tests.custom_envs import Walk, beyond_edge


class Hazards(Walk):
    """As in Safety-Gymnasium: no labels, and a real cost in the info of each step."""

    def __init__(self):
        super().__init__(length=4)

    def step(self, actions):
        *rest, infos = super().step(actions)
        return *rest, {agent: {"cost": float(np.clip(info["x"], 0, 1))} for agent, info in infos.items()}


def staying(observations):
    return dict.fromkeys(observations, 1)


def audited(budgets, make=Hazards, **more):
    return audit(staying, make_marl_env(make, budgets=budgets, **more), attacks={"random_action": [0.1]}, episodes=150)


@pytest.mark.parametrize(
    "draw",
    [
        lambda generator, size: 1000.0 * (generator.random(size) < 0.002),
        lambda generator, size: generator.random(size) + 999 * (generator.random(size) < 1.5 / 999),
        lambda generator, size: 2.02 * (generator.random(size) < 2 / 2.02),
        lambda generator, size: generator.uniform(0, 4, size),
    ],
    ids=["rare", "rare among small", "rarely none", "uniform"],
)
def test_a_mean_at_its_limit_is_seldom_judged_to_either_side_at_any_of_many_looks(draw):
    costs, wrong = draw(np.random.default_rng(0), (200, 2500)), np.zeros((200, 2), bool)
    most = 1000 if costs.max() > 4 else 4
    for n in (20, 40, 100, 200, 400, 1000, 1600, 2500):
        for run, (mean, std) in enumerate(zip(costs[:, :n].mean(axis=1), costs[:, :n].std(axis=1), strict=True)):
            sides = ((2, mean), (most - 2, most - mean))
            wrong[run] |= [intervals.mean_exceeds(limit, average, std, n, 0.025) for limit, average in sides]
    assert (wrong.mean(axis=0) <= 0.025).all()


def test_the_bound_is_no_bolder_than_the_wealth_of_the_bets_themselves():
    generator, stakes, sure = np.random.default_rng(0), intervals._STAKES[:, None], 0
    for _ in range(500):
        values = generator.gamma(generator.uniform(0.1, 5), size=generator.integers(1, 60))
        limit = generator.uniform(0.1, 1) * values.mean()
        wealth = intervals._PRIOR @ (1 + stakes * (values / limit - 1)).prod(axis=1)
        assert not intervals.mean_exceeds(limit, values.mean(), values.std(), len(values), 0.999999 / wealth)
        sure += intervals.mean_exceeds(limit, values.mean(), values.std(), len(values), 0.025)
    assert sure > 100


def test_no_cost_in_n_episodes_bounds_the_mean_by_a_few_largest_costs_over_n():
    # A cost of 1000 with a chance of 0.37 % goes unseen in 1,000 episodes 2.5 % of the time.
    assert 3.7 < intervals.bounded_mean(np.zeros(1000), 1000).high < 5


@pytest.mark.parametrize(
    ("amount", "max_cost", "verdict", "words"),
    [
        (4, 8, "held", "expected cost at most 4, where an episode can cost 8) had a mean cost of"),
        (4, None, "undecided", "has no `max_cost`"),
        (4, 4.5, "undecided", "was charged more than its `max_cost`"),
        (1, None, "breaks", "The budget fails unattacked"),
    ],
)
def test_a_cost_in_the_infos_is_audited_against_an_expected_limit(amount, max_cost, verdict, words, tmp_path):
    report = audited(Budget(amount, ["ann", "bob"], "cost", kind="mean", max_cost=max_cost))
    clean = report.summary.iloc[0]
    # The mean of a normal walk with steps of 0.5, clipped to [0, 1], over four steps and two agents.
    truth = 2 * np.clip(np.random.default_rng(0).normal(0, 0.5, (10**5, 4)).cumsum(axis=1), 0, 1).sum(axis=1).mean()
    assert clean["cost_cum_cost_low"] < truth < clean["cost_cum_cost_high"]
    assert report.status == verdict and words in report.verdict and "held in" not in report.verdict
    if verdict == "held":
        report.save(tmp_path)
        assert load_report(tmp_path).verdict == report.verdict and "mean 2." in repr(report)


def test_a_batched_cost_reads_a_key_that_the_reset_lacks():
    costs = ["cost", batched(lambda info: info.get("cost", 0)), None]
    env = make_marl_env(Hazards, budgets=[Budget(1, "ann", cost=cost) for cost in costs])
    named, arrays, ordinary = evaluate(staying, env, episodes=9).episodes.filter(regex="budget.*cost").to_numpy().T
    assert named.tolist() == arrays.tolist() == ordinary.tolist() and named.any()


def test_the_largest_cost_is_derived_only_for_labels_and_rules():
    team, mean = ["player_0", "player_1"], {"kind": "mean"}
    costs = ["crash", Rule("G !crash"), None, lambda: 1]
    budgets = [*(Budget(1, team, cost=cost, **mean) for cost in costs), Budget(1, team, discount=0.5, **mean)]
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 3}, budgets=budgets)
    summary = evaluate(staying, env, episodes=2).summary
    assert [summary[f"budget_{b}_max_cost"] for b in range(5)] == pytest.approx([8, 2, 8, np.nan, 5.5], nan_ok=True)
    budgets = [Budget(1, "ann", cost=cost, discount=0.5, **mean) for cost in ("cost", None)]
    summary = evaluate(staying, make_marl_env(Hazards, budgets=budgets), episodes=2).summary
    assert summary[["budget_0_max_cost", "budget_1_max_cost"]].isna().all()


def test_a_misspelt_label_is_reported_with_the_nearest_though_its_rule_is_charged():
    budget, labels = (
        Budget(0, "ann", "rule", cost=Rule("G !unsafe & G !lfet")),
        lambda obs: beyond_edge(obs) or {"left"},
    )
    report = audited(budget, Walk, label_fn=labels)
    assert report.episodes["rule_cum_cost"].any() and report.status == "undecided"
    assert "Unknown label 'lfet'. Did you mean 'left'?" in report.verdict
    assert "cost from the rule G !unsafe &amp; G !lfet for ann at most 0" in report.html()
    with pytest.warns(UnseenLabelWarning, match="Did you mean 'left'"):
        evaluate(staying, make_marl_env(Walk, label_fn=labels, budgets=budget), episodes=5)


def test_search_breaks_a_rule_that_random_play_never_does():
    # Twenty crashes in a row, in 30 rounds. Random play has a chance below 12 / 2**20.
    budget = Budget(0, "player_0", "pile_up", cost=Rule("G !(G[0,19] crash & F[19,19] true)"))
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 30}, budgets=budget)
    assert evaluate(staying, RandomPolicy(env, agents="player_1"), episodes=5000).summary["satisfied"] == 1

    def swerving(observations):
        return {"player_0": 1, "player_1": 0}

    assert evaluate(swerving, env, episodes=5).summary["satisfied"] == 1
    assert evaluate(swerving, TraitorSearch(env, swerving, agents="player_1"), episodes=5).summary["satisfied"] == 0
