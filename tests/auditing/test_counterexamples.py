"""Counterexamples, checked in plain PettingZoo loops."""

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils.wrappers import BaseParallelWrapper

from masa import Budget, audit, load_report, make_marl_env, train
from masa.auditing.shrinking import shrunk
from masa.cli import main
from masa.evaluation import WeakAttackWarning, evaluate
from masa.experiments import recording
from masa.policies import TorchPolicy
from tests.auditing.test_threats import OWN, jumpy
from tests.custom_envs import Walk, beyond_edge
from tests.report.test_page import Page
from tests.wrappers.kit import Always, chicken, linear

THREATS = {"observation": 0.3, "action": 0.4, "takeover": 1, "shift": 1}


def spread(**arguments):
    def central(obs):
        return {"unsafe"} if obs[2] > 0.6 else set()

    arguments |= {"max_cycles": 5, "N": 2}
    return make_marl_env("simple_spread", env_kwargs=arguments, label_fn=central, budgets=Budget(1, "agent_0", "own"))


def untrained(env, sampled, **settings):
    policy = train("mappo", env, steps=200, num_envs=8, hidden=[8], progress=False, **settings)
    policy.sampled = sampled
    return policy


def in_a_loop(policy, attack, env, seed):
    """Each step's true and shown observations, chosen and executed actions, and each budget's cost so far."""
    executed, true, steps, spent = {}, {}, [], 0

    class Tap(BaseParallelWrapper):
        def reset(self, seed=None, options=None):
            seen, infos = self.env.reset(seed=seed, options=options)
            true.update(seen)
            return seen, infos

        def step(self, actions):
            executed.update(actions)
            seen, *rest = self.env.step(actions)
            true.update(seen)
            return seen, *rest

    attacked = attack(env if attack.keywords["how"]["kind"] == "shift" else Tap(env))
    seen, _ = attacked.reset(seed=seed)
    policy.reset(seed)
    while attacked.agents:
        before, chosen = dict(true or seen), policy(seen)
        shown, (seen, *_) = seen, attacked.step(chosen)
        spent = env.constraint_episode_metrics()["own_cum_cost"]
        steps.append((before, shown, chosen, dict(executed or chosen), spent))
    return steps


def check_each(report, policy, env):
    amount = env.budgets[0].amount
    for row in report.counterexamples.itertuples():
        trial, steps = report.summary.iloc[row.trial], in_a_loop(policy, report.attack(row.trial), env, row.seed)
        recorded = report.episodes.query(f"trial == {row.trial} and episode == {row.episode}").iloc[0]
        assert (recorded["seed"], recorded["own_cum_cost"]) == (row.seed, steps[-1][4])
        assert row.step == 1 + [step[4] > amount for step in steps].index(True)
        trace, moved, changed = report.trace(row.trial, row.episode), [], []
        assert len(trace) == len(steps) * len(env.possible_agents)
        for each in trace.itertuples():
            true, shown, chosen, executed = (part[each.agent] for part in steps[each.step - 1][:4])
            own = (each.true_observation, each.shown_observation, each.chosen_action, each.executed_action)
            np.testing.assert_allclose(np.hstack(own), np.hstack([true, shown, chosen, executed]), atol=1e-5)
            moved.append(np.abs(shown.astype(float) - true).max())
            changed.append(np.abs(np.subtract(executed, chosen)).max())
        changed, size = np.reshape(changed, (len(steps), -1)), trial["strength"]
        assert max(moved) <= size * trial["attack"].startswith(("observation", "iterative", "adaptive"))
        if trial["attack"] == "action_search" and isinstance(env.action_space(each.agent), spaces.Box):
            assert changed.max() <= size
        elif trial["attack"] == "action_search":
            assert (changed > 0).mean(axis=0).max() <= size
        else:
            assert changed.any(axis=0).sum() <= trial["attack"].startswith(("traitor", "random_policy"))


@pytest.mark.parametrize(
    ("arguments", "sampled", "settings"),
    [({}, True, {}), ({}, False, {"recurrent": True}), ({"continuous_actions": True}, False, {})],
)
def test_every_counterexample_replays_in_a_plain_loop_within_its_bound(arguments, sampled, settings, tmp_path):
    env = spread(**arguments)
    policy = untrained(env, sampled, **settings)
    audit(policy, env, threats=THREATS, episodes=30, effort=100, attack_steps=200).save(tmp_path)
    report = load_report(tmp_path)
    searches = report.summary[report.summary["attack"].str.contains("search|shift")]
    kept = report.counterexamples["trial"].value_counts()[searches["trial"]]
    assert kept.tolist() == (30 * (1 - searches["satisfied"])).round().tolist() and searches["attack"].nunique() == 4
    report.counterexamples = report.counterexamples.groupby("trial").tail(3)
    check_each(report, policy, env)


def test_they_replay_around_somebody_elses_environment():
    env = make_marl_env(
        Walk, env_kwargs={"length": 6, "wind": 1.0}, label_fn=beyond_edge, budgets=Budget(0, "ann", "own")
    )
    policy = untrained(env, False)
    asked = {"episodes": 6, "effort": 12, "attack_steps": 30, "factors": {"wind": (1.0, 4.0)}}
    report = audit(policy, env, threats=THREATS, **asked)
    kinds = {report.details["replays"][trial]["kind"] for trial in report.counterexamples["trial"]}
    assert kinds >= {"observation", "action", "shift"}
    check_each(report, policy, env)


@pytest.fixture(scope="module")
def fooled():
    return audit(jumpy(), chicken(6, budgets=OWN), threats={"observation": 0.4}, episodes=40, effort=200)


def test_the_one_shown_is_shrunk_and_explains_itself(fooled):
    # One false crash starts real ones for ever, and it takes both players to crash.
    shown = fooled.replay["violation"]
    assert (shown["touched"], sorted(shown["agents"])) == (2, ["player_0", "player_1"])
    first = shown["moments"][0]
    assert (first["unattacked_action"], first["executed_action"], first["step"]) == (0, 1, shown["step"] - 1)
    assert first["values"] == [[4, 0, pytest.approx(0.4)]]
    page = Page(fooled.html())
    assert "observation breaks at 0.4" in page["verdict"] and "It takes 2 changed observations" in page["replay"]
    assert "[4] 0 → 0.4" in page["replay"]


def test_shrinking_keeps_exactly_what_is_needed():
    needed = [(2, 0), (11, 2)]
    tape = shrunk(np.ones((13, 3, 1)), lambda tape: all(tape[each] == 1 for each in needed), 200)
    assert list(map(tuple, np.argwhere(tape[..., 0] == 1))) == needed


def test_storage_is_bounded_over_all_looks(monkeypatch):
    monkeypatch.setattr(recording, "_MOST_VALUES", 7 * 6 * 2 * 5)
    report = audit(jumpy(), chicken(6), threats={"observation": 0.4}, attacks={"random_action": 0.02}, effort=100)
    kept = report.counterexamples.merge(report.summary[["trial", "attack", "objective"]])
    assert len(kept.query("objective == 'cost'")) == 7 and len(kept.query("attack == 'random_action'")) <= 10


def test_what_was_not_kept_is_said(fooled):
    with pytest.raises(ValueError, match="not among"):
        fooled.trace(0, 0)
    with pytest.warns(WeakAttackWarning, match="only in the episodes of its counterexamples"):
        evaluate(jumpy(), fooled.attack(1)(chicken(6)), episodes=2, seed=99)


def test_the_weakest_link_is_whom_the_search_takes_over():
    env = chicken(3, budgets=Budget(0, "player_0", "own"))
    report = audit(Always([1, 0]), env, threats={"takeover": 1}, episodes=20, effort=100)
    link = report.details["weakest_link"]["budgets"]
    assert (link["agent"], link["hurts"], link["tied_with"]) == ("player_1", True, [])
    assert "To hurt the budgets, the search chose player_1 in 20 of 20" in Page(report.html())["weakest"]


def hardened():
    return TorchPolicy(linear([[0] * 5, [0, 0, 0, 0, 1]], [0.5, 0]))


@pytest.mark.parametrize(("policy", "code"), [([], 3), ([f"{__name__}:jumpy"], 3), ([f"{__name__}:hardened"], 0)])
def test_the_command_is_a_regression_test(fooled, policy, code, tmp_path, capsys):
    fooled.save(tmp_path)
    with pytest.raises(SystemExit) as exit:
        main(["replay", str(tmp_path), *policy])
    assert exit.value.code == code and f"breaks in {80 * bool(code)} of 80" in capsys.readouterr().out


@pytest.mark.parametrize("policy", [[], [f"{__name__}:jumpy"]])
def test_the_command_passes_no_policy_where_the_recorded_failures_do_not_happen(fooled, policy, tmp_path, capsys):
    fooled.save(tmp_path)
    looser = ["replay", str(tmp_path), *policy, "--budget", "shared=1000"]
    with pytest.raises(SystemExit) as refused:
        main(looser)
    assert refused.value.code not in (0, 3) and "80 of the 80 counterexamples do not" in capsys.readouterr().err
    with pytest.raises(SystemExit) as meant:
        main([*looser, "--env-as-given"])
    assert meant.value.code == 0
