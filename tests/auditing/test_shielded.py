"""An audit of a shielded stack must not flatter it."""

import numpy as np
import pytest
from pettingzoo.utils import BaseParallelWrapper

from masa import Budget, Shield, audit, evaluate, load_report, make_marl_env
from masa.policies import Policy
from masa.wrappers import AttackSpec, RandomAction, RandomPolicy, TraitorSearch
from tests.custom_envs import Walk, beyond_edge

PLAYERS = ["player_0", "player_1"]


def always(action):
    return lambda observations: dict.fromkeys(observations, action)


def chicken(amount=2, moves=8):
    return make_marl_env("chicken_matrix", env_kwargs={"max_moves": moves}, budgets=Budget(amount, PLAYERS, "shared"))


def test_faults_go_beneath_the_shield_and_takeovers_above_it(tmp_path):
    attacks = {
        "random_action": [0.5, 1],
        "random_policy": None,
        "own_fault": lambda env: RandomAction(env, 1),
        "own_takeover": lambda env: RandomPolicy(env, agents=PLAYERS),
    }
    threats = {"takeover": 2, "action": 0.25}
    audit(always(1), Shield(chicken()), attacks=attacks, threats=threats, episodes=60, effort=200, out=tmp_path)
    report = load_report(tmp_path)
    rows = report.summary[1:].groupby("attack").agg({"satisfied": "min", "beneath_shield": "min", "vouched": "max"})
    beneath = ["action_search", "own_fault", "random_action"]
    assert rows.index[rows["beneath_shield"] == 1].tolist() == beneath == rows.index[rows["satisfied"] < 1].tolist()
    assert (rows["vouched"] == 1 - rows["beneath_shield"]).all()
    assert report.threats.set_index("threat")["status"].to_dict() == {"takeover": "held", "action": "breaks"}
    for row in report.counterexamples.drop_duplicates("trial").itertuples():
        again = report.attack(row.trial)(Shield(chicken()))
        assert not evaluate(always(1), again, episodes=1, seed=row.seed).episodes["satisfied"][0]
        assert set(report.trace(row.trial, row.episode)["chosen_action"]) == {1}
    assert sorted(set(report.summary["attack"][report.counterexamples["trial"]])) == beneath
    # One crash is let through, and then one driver swerves for 7 rounds, which pays 3 and 1 in place of nothing.
    for text in (report.verdict, report.html()):
        assert "The budget breaks under faults beneath the shield." in text
        assert "vouched for 100 % of the starts" in text and "at 87.5 % of the steps unattacked" in text
        assert "changes the unattacked return by +14 " in text and "break all the same under" in text


def test_a_spec_says_on_which_side_it_acts():
    for side, layers in (("above", "<RandomAction<Shield<Con"), ("beneath", "<Shield<RandomAction<Con")):
        spec = AttackSpec("mine", "", RandomAction, "probability", side=side)
        assert repr(spec.attacked(Shield(chicken()), 1)).startswith(layers)


def test_a_shifted_mass_breaks_what_the_shield_keeps():
    class Ram(Policy):
        def act(self, obs, legal, memory, key):
            x, y = obs[..., 8], obs[..., 9]
            return np.where(abs(x) > abs(y), 1 + (x > 0), 3 + (y > 0)), None

    made, budget = {"N": 2, "max_cycles": 20}, Budget(2, ["agent_0", "agent_1"])
    env = Shield(make_marl_env("simple_spread", env_kwargs=made, budgets=budget))
    summary = audit(Ram(), env, threats={"shift": 1}, factors={"mass": (3, 3)}, attack_steps=100, episodes=60).summary
    assert summary["verdict"][0] == "held" and summary["verdict"].iloc[-1] == "breaks"


def test_a_budget_that_only_the_shield_keeps_from_being_charged_is_not_blind():
    report = audit(always(1), Shield(chicken(0)), attacks=["random_policy"], episodes=60)
    assert not report.summary["shared_cum_cost"].any() and report.status == "held"


@pytest.mark.parametrize(("wind", "declared", "status"), [(0, True, "held"), (0.1, False, "undecided")])
@pytest.mark.filterwarnings("ignore::masa.wrappers.ShieldWarning")
def test_a_shield_that_may_have_seen_the_future_is_never_held(wind, declared, status):
    kind = type("Declared", (Walk,), {"deterministic": declared})
    env = make_marl_env(kind, env_kwargs={"wind": wind, "length": 3}, label_fn=beyond_edge)
    report = audit(always(2), Shield(env, always(0)), attacks={"observation_noise": [0.1]}, episodes=20, require=0.7)
    assert report.summary["satisfied"].min() == 1 and report.status == status
    assert ("real episode's random draws" in report.verdict) != declared


@pytest.mark.filterwarnings("ignore::masa.wrappers.ShieldWarning")
def test_a_false_declaration_is_exposed():
    backup = always(1)
    backup.safe_for_ever = lambda obs: obs[:, 0, 0] < 2
    report = audit(always(1), Shield(chicken(), backup), attacks=["random_policy"], episodes=20)
    assert "its promise is void" in report.verdict


def test_a_mean_budget_is_only_tested():
    budgets = [Budget(2, PLAYERS, "often", kind="mean"), Budget(4, PLAYERS, "ever")]
    for given, words in ((budgets, "the shield and the mean budget often"), (budgets[:1], "vouches for no episode")):
        env = Shield(make_marl_env("chicken_matrix", env_kwargs={"max_moves": 4}, budgets=given))
        report = audit(always(1), env, attacks={"random_action": [1]}, episodes=10)
        assert words in report.verdict and words in report.html()


def test_a_shield_saves_a_takeovers_counterexample_and_not_an_actuators():
    report = audit(always(0), chicken(0), threats={"takeover": 2, "action": 0.25}, episodes=10, effort=400)
    for row in report.counterexamples.drop_duplicates("trial").itertuples():
        again = evaluate(always(0), report.attack(row.trial)(Shield(chicken(0))), episodes=1, seed=row.seed)
        assert again.episodes["satisfied"][0] == (report.summary["attack"][row.trial] == "traitor_search")
    assert report.summary["attack"][report.counterexamples["trial"]].nunique() == 2


def test_a_fault_that_cannot_be_put_beneath_the_shield_leaves_the_audit_undecided(tmp_path):
    audit(always(1), BaseParallelWrapper(Shield(chicken(moves=3))), episodes=60, quick=True, out=tmp_path)
    report = load_report(tmp_path)
    assert set(report.summary["verdict"]) == {"held"} and report.status == "undecided"
    assert "could not be tried" in report.verdict and "random_action" in report.details["out_of_reach"]


def test_a_shield_is_searched_as_hard_as_the_bare_team():
    assert TraitorSearch(Shield(chicken()), always(1)).effort == TraitorSearch(chicken(), always(1)).effort
