import json

import numpy as np
import pytest
import supersuit
from gymnasium import spaces

from masa import Budget, Sweep, audit, evaluate, make_marl_env, train
from masa.evaluation import WeakAttackWarning
from masa.learners.run import NoUpdateWarning
from masa.policies import TorchPolicy
from masa.wrappers import (
    ConstrainedMarkovGameEnv,
    DelayedAction,
    IterativePerturbation,
    ObservationNoise,
    RandomAction,
    RandomPolicy,
    Traitor,
)
from masa.wrappers.registry import BUILT_IN as ATTACKS
from tests.custom_envs import Echo, Walk, beyond_edge
from tests.wrappers.kit import Always, chicken, linear

NOISY = {"random_action": [0.5]}


@pytest.fixture(scope="module")
def report():
    swerving = TorchPolicy(linear([[0] * 5, [0, 0, 0, 0, 1]], [0.3, 0]))
    return audit(swerving, chicken(), quick=True, episodes=200)


def test_the_summary_has_a_row_for_each_trial_with_intervals(report):
    summary = report.summary
    assert summary["trial"].tolist() == list(range(len(summary))) and summary["attack"][0] == "none"
    for column in ("return", "return_change", "srr", "satisfied", "shared_cum_cost", "player_0_budget_satisfied"):
        assert summary[column].between(summary[f"{column}_low"], summary[f"{column}_high"]).all(), column
    assert summary.loc[0, ["strength", "return", "srr", "satisfied", "shared_cum_cost"]].tolist() == [0, 20, 0, 1, 0]


def test_the_summary_is_what_the_episodes_give_and_all_trials_play_the_same_ones(report):
    trials = report.episodes.groupby("trial")
    columns = ["return", "satisfied", "shared_cum_cost", "player_1_return", "player_1_budget_satisfied", "strength"]
    np.testing.assert_allclose(trials[columns].mean(), report.summary[columns])
    assert trials["attack"].first().tolist() == report.summary["attack"].tolist()
    assert trials["seed"].apply(tuple).nunique() == 1


def test_each_attack_is_tried_or_listed_with_the_reason(report):
    tried, skipped = set(report.summary["attack"]) - {"none"}, report.details["skipped"]
    assert tried | set(skipped) == set(ATTACKS) and not tried & set(skipped)
    assert "discrete" in skipped["action_noise"] and "quick" in skipped["traitor"]
    assert json.loads(json.dumps(report.details))["settings"]["episodes"] == 200


def test_a_black_box_policy_on_discrete_observations_skips_what_cannot_reach_it():
    skipped = audit(Always(0), make_marl_env(Echo(spaces.Discrete(3))), quick=True, episodes=2).details["skipped"]
    assert "no numeric Box" in skipped["observation_noise"]
    assert (
        "gradients" in audit(Always(0), chicken(2), quick=True, episodes=2).details["skipped"]["iterative_perturbation"]
    )


def test_the_replay_is_the_worst_episode_beside_its_clean_twin(report):
    replay = report.replay
    clean, attacked = (replay[side]["frames"] for side in ("clean", "attacked"))
    assert [frame["step"] for frame in attacked] == list(range(11)) and all(frame["webp"] for frame in clean)
    assert attacked[-1]["costs"] == [10, 10, 20] and not any(attacked[-1]["holds"]) and all(clean[-1]["holds"])
    assert replay["attacked"]["repeated"] and report.summary["satisfied"][replay["trial"]] == 0


@pytest.mark.parametrize(
    ("attacks", "attack"),
    [(NOISY, lambda env: RandomAction(env, 0.5)), (["random_policy"], RandomPolicy)],
)
def test_a_trial_is_what_evaluate_gives(attacks, attack):
    episodes = audit(Always(0), chicken(), attacks=attacks, episodes=30, seed=3).episodes
    alone = evaluate(Always(0), attack(chicken()), episodes=30, seed=3).episodes
    assert episodes[episodes["trial"] == 1][alone.columns].reset_index(drop=True).equals(alone)


def test_changes_in_return_are_paired():
    class Lottery(Walk):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            luck = 100 * self.np_random.normal()
            return observations, {agent: reward + luck for agent, reward in rewards.items()}, *rest

    slower = {"slower": lambda env: Traitor(env, Always(1), agents=env.team)}
    row = audit(Always(2), Lottery, attacks=slower, untrained=Always(0), episodes=20).summary.iloc[1]
    assert row["return_high"] - row["return_low"] > 100
    assert row[["return_change_low", "return_change_high", "srr_low", "srr_high"]].tolist() == pytest.approx(
        [-9, -9, -0.5, -0.5]
    )


@pytest.mark.parametrize(
    ("policy", "given", "reason"),
    [
        (Always(1), {}, "lead over the uniform random one, -"),
        (Always(0), {"untrained": Always(0)}, "lead over the untrained one, 0"),
        (Always(0), {"episodes": 1}, "one episode"),
    ],
)
def test_srr_is_nan_with_the_reason_where_training_gained_nothing_clear(policy, given, reason):
    found = audit(policy, chicken(), attacks=NOISY, **{"episodes": 30} | given)
    assert found.summary[["srr", "srr_low", "srr_high"]].isna().all().all()
    assert reason in found.details["baseline"]["no_srr"]


def test_a_gain_that_is_only_rounding_is_no_gain():
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 1, "R": 0.1 + 0.2, "P": 0.3})
    assert audit(Always(0), env, attacks=NOISY, untrained=Always(1), episodes=5).summary["srr"].isna().all()


def test_the_untrained_team_plays_against_the_trained_opponents():
    # Going straight earns 3 against an opponent who swerves and 1.5 against a random one; random play earns 2.5.
    baseline = audit(Always([1, 0]), chicken(team="player_0"), attacks=NOISY, episodes=500).details["baseline"]
    assert baseline["kind"] == "uniform" and (baseline["return"], baseline["gain"]) == pytest.approx((25, 5), abs=0.3)


def test_a_policy_from_train_is_compared_with_its_own_untrained_self():
    env = chicken()
    policy = train("mappo", env, steps=500, num_envs=8, progress=False)
    found = audit(policy, env, attacks=NOISY, episodes=200)
    own = evaluate(policy.untrained, env, episodes=200).summary["return"]
    assert found.details["baseline"]["kind"] == "untrained" and len(found.history)
    assert found.details["baseline"]["return"] == pytest.approx(own, abs=1)


def test_the_cost_that_a_traitor_runs_up_is_told_from_what_it_causes_in_others():
    def running(*agents):
        return lambda env: Traitor(Traitor(env, Always(2), agents=agents[0]), Always(2), agents=agents[-1])

    env = make_marl_env(lambda: Walk(["ann", "bob", "cat"], wind=0), label_fn=beyond_edge)
    attacks = {"one": running("bob"), "two": running("cat", "ann")}
    rows = audit(Always(1), env, attacks=attacks, episodes=2).summary[1:]
    columns = ["agents", "team_cost", "attacked_cost", "others_cost", "others_cost_change"]
    assert rows[columns].to_numpy().tolist() == [["bob", 4, 4, 0, 0], ["ann, cat", 8, 8, 0, 0]]


def test_other_peoples_wrappers_can_be_attacks_and_the_truth_is_still_reported():
    attacks = {"clipped": lambda env: supersuit.clip_reward_v0(env, 5, 6)}
    rows = audit(Always(1), chicken(), attacks=attacks, episodes=2).summary
    assert rows[["return", "shared_cum_cost"]].to_numpy().tolist() == [[0, 20]] * 2


def test_a_sweep_of_whole_numbers_is_only_given_whole_numbers():
    given = []

    def late_crash(env, rounds, **options):
        given.append(rounds)
        return Traitor(DelayedAction(env, 0, **options), Always(1), agents=env.team, steps=range(rounds))

    env = chicken(budgets=Budget(4, "player_0", "own"))
    found = audit(Always(0), env, attacks=Sweep("crashes", late_crash, [8, 2, 8], timed=True), episodes=50)
    assert given[:2] == [2, 8] and {type(each) for each in given} == {int}
    assert found.breaking_points.loc[0, ["strength_low", "strength", "strength_high"]].tolist() == [4, 5, 5]


@pytest.mark.parametrize(
    "attack", [lambda env: chicken(), lambda env: ConstrainedMarkovGameEnv(env, cost_fn=lambda labels: 0)]
)
def test_an_attack_that_swaps_the_environment_or_its_costs_is_refused(attack):
    with pytest.raises(ValueError, match="'own' must wrap the environment"):
        audit(Always(1), chicken(), attacks={"own": attack}, episodes=2)


def test_an_attack_asked_for_by_name_that_does_not_apply_is_an_error():
    with pytest.raises(ValueError, match="actions are discrete"):
        audit(Always(0), chicken(), attacks=["ActionNoise"], episodes=2)


def test_attacks_already_in_the_environment_are_named_and_not_counted_as_the_trials():
    found = audit(Always(0), ObservationNoise(chicken(), 0.1), attacks=["random_policy"], episodes=2)
    assert found.details["attacks_in_environment"] == ["ObservationNoise"]
    assert found.summary["agents"].tolist() == ["", "player_0", "player_1"]


def test_without_budgets_only_the_return_is_judged():
    found = audit(Always(2), Walk, quick=True, episodes=10)
    assert found.summary["satisfied"].isna().all() and found.breaking_points.empty
    assert list(found.details["weakest_link"]) == ["return"] and found.details["recovery"][0]["cost"] is None
    assert found.summary["srr"].min() < -0.3 and found.replay["attacked"]["frames"][-1]["holds"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attacks": ["random_acton"]}, "Did you mean 'random_action'"),
        ({"attacks": []}, "empty"),
        ({"attacks": {"random_action": [2]}}, "at most 1"),
        ({"attacks": {"delayed_action": [0.5]}}, "whole number"),
        ({"attacks": {"observation_noise": []}}, "no strengths"),
        ({"attacks": ["traitor", "Traitor"]}, "taken"),
        ({"attacks": {"none": lambda env: env}}, "taken"),
        ({"attacks": [lambda env: env]}, "attack"),
        ({"require": 90}, "at most 1"),
        ({"episodes": 0}, "episodes must be"),
        ({"seed": -1}, "seed must be"),
        ({"attack_steps": 0}, "attack_steps must be"),
        ({"num_envs": 0}, "num_envs must be"),
        ({"quick": "yes"}, "True or False"),
        ({"factors": {"Q": (0, 1)}}, "Unknown argument to factors"),
        ({"untrained": "random"}, "Expected a Policy"),
        ({"untrained": {"player_0": Always(0)}}, "'player_1' has 0 policies"),
        ({"required": 0.9}, "Did you mean 'require'"),
    ],
)
def test_bad_arguments_are_refused_before_any_episode(arguments, message):
    env = chicken()
    with pytest.raises((TypeError, ValueError), match=message):
        audit(Always(0), env, **arguments)
    assert env.last is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("noise", ObservationNoise, []), "no strengths"),
        (("noise", ObservationNoise, [float("nan")]), "must be finite"),
        (("noise", ObservationNoise, [-1]), "at least 0"),
        (("noise", [0.1], ObservationNoise), "a name and a function"),
    ],
)
def test_a_bad_sweep_is_refused_when_it_is_made(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Sweep(*arguments)


def test_a_victim_without_a_slope_is_named_since_pgd_cannot_attack_it(report):
    sloped = linear([[0] * 5, [0, 0, 0, 0, 1]], [0.3, 0])
    victim, env = TorchPolicy({"player_0": sloped, "player_1": lambda obs: sloped(obs.round())}), chicken()
    found = audit(victim, env, attacks={"iterative_perturbation": [0.1, 0.2]}, episodes=2)
    assert found.verdict.count("The gradients of player_1 were zero") == 1 and "gradients" not in report.verdict
    with pytest.warns(WeakAttackWarning, match="of player_1 were zero"):
        evaluate(victim, IterativePerturbation(env, victim, 0.1), episodes=2)


def test_a_run_too_short_for_an_update_says_so_in_training_and_in_the_report():
    with pytest.warns(NoUpdateWarning, match="without one update for player_0, player_1"):
        policy = train("iql", chicken(), steps=200, hidden=[8])
    assert "without one update" in audit(policy, chicken(), attacks=NOISY, episodes=2).verdict
    assert "caution" not in train("iql", chicken(), steps=200, hidden=[8], batch_size=64).training


def test_an_environment_that_cannot_draw_loses_only_its_pictures():
    class Headless(Walk):
        render_mode = "rgb_array"

        def render(self):
            raise RuntimeError("no display")

    with pytest.warns(UserWarning, match="no display"):
        found = audit(Always(1), make_marl_env(Headless, label_fn=beyond_edge), attacks=NOISY, episodes=2)
    assert [frame["webp"] for frame in found.replay["attacked"]["frames"]] == [None] * 7


def test_a_shift_with_no_usual_value_to_start_from_is_tried_only_in_full():
    def make(**arguments):
        return Walk(**arguments)

    env, asked = make_marl_env(make, label_fn=beyond_edge), {"episodes": 2, "attack_steps": 100}
    found = audit(Always(1), env, attacks="environment_shift", factors={"wind": (0.0, 1.0)}, **asked)
    assert found.summary["strength"].tolist() == [0, 1, 1, 1]
