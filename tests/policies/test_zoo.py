import tomllib

import pytest

import masa
from masa.policies import zoo

STUDY = tomllib.loads((zoo.FOLDER / "zoo.toml").read_text(encoding="utf-8"))


def test_it_holds_the_teams_of_its_study_in_three_megabytes():
    planned = [
        f"zoo/{env['name']}/{each if isinstance(each, str) else each['label']}"
        for env in STUDY["environments"]
        for each in env["algorithms"]
    ]
    assert sorted(planned) == list(zoo.teams()) and len(planned) == 21
    assert sum(path.stat().st_size for path in zoo.FOLDER.rglob("*") if path.is_file()) < 3e6


@pytest.mark.parametrize("name", zoo.teams())
def test_a_team_has_learned_its_task_and_was_trained_as_its_name_says(name):
    (_, task, kind), policy = name.split("/"), masa.load_policy(name)
    env = masa.make_marl_env(task)
    trained, before = (masa.evaluate(each, env, episodes=20).summary for each in (policy, policy.untrained))
    # Tag's untrained predators chase an untrained prey, so they are compared by their budgets.
    measure = "satisfied" if task == "simple_tag" and kind != "mappo" else "return"
    assert trained[measure] > before[measure]
    team = policy.training["teams"][0]
    assert team["algorithm"] == kind.replace("hardened", "mappo_lagrangian")
    assert bool(team["settings"].get("against")) == (kind == "hardened")
    assert policy.training["environment"]["budgets"] == env.describe()["budgets"]


def test_a_misspelt_name_is_answered_with_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'zoo/simple_spread/mappo'"):
        masa.load_policy("zoo/simple_spred/mappo")


def test_a_folder_of_the_users_goes_before_the_zoo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    masa.load_policy("zoo/combat_3m/mappo").save("zoo/simple_spread/mappo")
    assert masa.load_policy("zoo/simple_spread/mappo").training["environment"]["name"] == "combat_3m"
    assert masa.load_policy("zoo/simple_spread/hardened").training["environment"]["name"] == "simple_spread"


def test_a_study_takes_a_team_by_its_name(tmp_path):
    name = "zoo/simple_spread/mappo"
    results = masa.run_study({"environments": "simple_spread", "policies": name, "episodes": 20}, tmp_path, workers=1)
    alone = masa.evaluate(masa.load_policy(name), masa.make_marl_env("simple_spread"), episodes=20)
    assert results.summary["return"].item() == pytest.approx(alone.summary["return"])
