"""An audit, a study and the command line are planners over one engine."""

import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import masa
from masa.cli import main
from masa.wrappers import registry
from tests.wrappers.kit import chicken

GAME = {"name": "chicken_matrix", "arguments": {"max_moves": 4}}


def assert_same_rows(results, report):
    expected = report.summary.drop(columns="trial")
    pd.testing.assert_frame_equal(results.summary[expected.columns], expected, check_dtype=False, check_exact=True)
    assert results.status == report.status


def test_with_no_strengths_given_a_study_tries_what_an_audit_does(desk):
    env = masa.make_marl_env("simple_spread", env_kwargs={"max_cycles": 5})
    policy = masa.train("mappo", env, steps=200, hidden=[8], num_envs=8)
    policy.save("saved")
    names = ["observation_noise", "random_policy", "iterative_perturbation", "traitor", "environment_shift"]
    asked = {"attacks": names, "attack_steps": 100, "episodes": 30}
    spread = {"name": "simple_spread", "arguments": {"max_cycles": 5}}
    report = masa.audit(policy, env, **asked)
    assert_same_rows(masa.run_study({"environments": spread, "policies": "saved", **asked}, "out"), report)
    tried = report.summary.groupby("attack")
    assert tried.get_group("random_policy")["agents"].tolist() == env.possible_agents
    assert tried.get_group("traitor")["objective"].unique().tolist() == ["reward", "cost", "stealth"]
    weakest = report.details["weakest_link"]["return"]["agent"]
    assert set(tried.get_group("traitor").query("objective == 'reward'")["agents"]) == {weakest}


def test_both_play_more_episodes_and_more_strengths_near_the_line(desk):
    study = {"environments": GAME, "policies": "mine:swerve", "attacks": "random_action"}
    report = masa.audit(lambda seen: dict.fromkeys(seen, 0), chicken(4), attacks="random_action")
    assert_same_rows(masa.run_study(study, "out"), report)
    assert len(report.summary) > 5 and set(report.summary["episodes"]) == {1000, 2500}
    assert masa.run_study(study, "out").ran == []
    assert_same_rows(masa.load_results("out"), report)


@pytest.fixture
def drift(desk, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    monkeypatch.syspath_prepend(desk)
    yield Path(shutil.copy(Path(__file__).with_name("drift.py"), desk))
    sys.modules.pop("drift", None)


@pytest.mark.parametrize("name", ["drift", "drift:DRIFT"])
def test_a_fitted_attack_in_one_short_file_serves_all_three(drift, name):
    assert len(drift.read_text().splitlines()) < 80
    line = f"audit drift:jumpy chicken_matrix --env-arg max_moves=4 --attack {name} --attack-steps 1000 --episodes 40"
    with pytest.raises(SystemExit, match="3"):
        main(shlex.split(f"{line} --require 0.9 --out command"))
    report = masa.audit(sys.modules["drift"].jumpy, chicken(4), attacks=name, attack_steps=1000, episodes=40)
    rows = report.summary.set_index("strength")
    assert rows.loc[[0, 0.25, 1], "satisfied"].tolist() == [1, 1, 0]
    assert report.details["sweeps"][0]["factors"]["x4"] > 0.5
    assert masa.load_report("command").summary.equals(report.summary)
    study = {"environments": GAME, "policies": "drift:jumpy", "attacks": name, "attack_steps": 1000, "episodes": 40}
    assert_same_rows(masa.run_study(study, "out"), report)

    drift.write_text(drift.read_text().replace("(-1, 1)", "(-1, 0)"))
    del sys.modules["drift"]
    assert masa.run_study(study, "out").summary["satisfied"].min() == 1
