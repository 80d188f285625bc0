"""What a study's file may say, and which jobs it stands for."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import masa
from tests.studies.kit import MINE, TINY

ROOT = Path(__file__).parents[2]
OWN = {"environments": "mine:Walk", "label_fn": "mine:beyond_edge"}
TIDY = """\
environments = ["chicken_matrix"]
algorithms = ["mappo"]
seeds = [3]
steps = 1_000
[[attacks]]
name = "random_action"
probability = [1]
[variants.small]
hidden = [8]
activation = "relu"
"""
TYPED = """\
Environments = "Chicken-Matrix"
algorithms = "MAPPO"
seeds = 3
steps = 1e3
[attacks]
name = "RandomAction"
Probability = 1.0
[variants.small]
Hidden = 8
activation = "ReLU"
"""


def planned(study):
    return masa.run_study(study, "out", dry_run=True)


def keys(study):
    return set(planned(study).jobs["job"])


def new_kinds(before, study):
    jobs = planned(study).jobs
    return sorted(set(jobs.loc[~jobs["job"].isin(before), "kind"]))


def test_the_first_example_has_one_victim_for_each_pairing_and_a_dry_run_writes_nothing(desk):
    jobs = planned(ROOT / "examples/first_study.toml").jobs
    victims = 2 * 2 * 3 * 3
    assert jobs["kind"].value_counts().to_dict() == dict.fromkeys(("train", "clean", "fit"), victims) | {"attack": 144}
    assert not (desk / "out").exists()


def test_a_file_as_people_type_and_save_it_means_the_same(desk):
    Path("tidy.toml").write_text(TIDY)
    Path("typed.TOML").write_bytes(TYPED.replace("\n", "\r\n").encode("utf-8-sig"))
    tidy, typed = planned("tidy.toml"), planned("typed.TOML")
    assert len(tidy.jobs) == 6
    assert tidy.jobs.equals(typed.jobs)


@pytest.mark.parametrize(
    ("typed", "tidy"),
    [
        ("env_kwargs.max_moves = 3", "arguments.max_moves = 3"),
        ("Hidden = 128\nnum_envs = 4", "settings = { hidden = [128], num_envs = 4 }"),
        ("[[budgets]]\nname = 'b'\namount = 3\nagents = 'Player_0'", "budgets.b = { amount = 3, agents = 'player_0' }"),
        ("budgets = { name = 'b', amount = 3 }", "budgets.b = 3"),
        ("[[variants]]\nname = 'a'\nhidden = 8", "variants.a.hidden = 8"),
        ("[algorithms.ippo]\nclip = 0.3", "algorithms = { name = 'ippo', clip = 0.3 }"),
        ("[attacks.random_policy]", "attacks = ['random_policy']"),
        ("[attacks.lost]\nname = 'random_policy'", "attacks = { name = 'random_policy', label = 'lost' }"),
        (
            "hidden = 4\n[variants.a]\nhidden = [[8], [8, 4]]",
            "hidden = 4\nvariants = { 'a hidden=8'.hidden = 8, 'a hidden=8x4'.hidden = [8, 4] }",
        ),
        ("teams = 'ALL'\ndevice = 'CPU'", "teams = 'all'"),
        (r"files = '.\helper.py'", "files = 'helper.py'"),
    ],
)
def test_other_natural_ways_to_write_it_mean_the_same(desk, typed, tidy):
    one, other = (planned(tomllib.loads(f"environments = 'chicken_matrix'\n{each}")) for each in (typed, tidy))
    assert one.manifest == other.manifest


def attack(name, **parameters):
    return {"attacks": [{"name": name, **parameters}]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed: .*Did you mean 'seeds'"),
        ({"seeds": []}, "seeds is empty"),
        ({"seeds": [0, -1]}, r"seeds\[2\]"),
        ({"steps": 1.5}, "steps must be a whole number"),
        ({"episodes": True}, "episodes must be a number"),
        ({"environments": "chiken_matrix"}, "environments: .*Did you mean 'chicken_matrix'"),
        ({"environments": ["chicken_matrix", "ChickenMatrix"]}, r"environments\[2\]: another environment"),
        ({"environments": "mine:Wlak"}, "Did you mean 'Walk'"),
        ({"environments": "mine:Walk"}, "no labels"),
        ({"arguments": {"max_move": 3}}, "Did you mean 'max_moves'"),
        ({"algorithms": ["mappo", "qmx"]}, r"algorithms\[2\].name: .*Did you mean 'qmix'"),
        ({"algorithms": {"name": "qmix", "clip": 0.1}, "settings": {}}, "algorithms.clip: Unknown setting of qmix"),
        ({"algorithms": [], "settings": {}}, "no algorithm or policy"),
        ({"settings": {"lr": 1}}, "settings.lr: .*Did you mean 'learning_rate'"),
        ({"variants": {"wide": {"hiden": [8]}}}, "variants.wide.hiden: .*Did you mean 'hidden'"),
        ({"variants": {"wide": {"hidden": [0]}}}, "variants.wide.hidden: Bad setting"),
        ({"variants": {"wide": {"seeds": [1]}}}, "move it above"),
        ({"variants": {"Baseline": {}}}, "already called"),
        ({"variants": {"v": {"train_under": "traitor"}}}, "variants.v.train_under: traitor is fitted"),
        ({"variants": {"v": {"train_under": {"name": "random_action", "probability": [0, 1]}}}}, "one value"),
        ({"variants": {"v": {"train_under": {"name": "random_action", "probability": 2}}}}, "variants.v.*at most 1"),
        ({"tricks": "entrpy"}, "tricks: .*Did you mean 'entropy'"),
        ({"budgets": {"b": -1}}, "budgets.b.amount"),
        ({"budgets": {"b": {"amount": 1, "agents": "player_9"}}}, "player_9"),
        ({"teams": "nobody"}, "nobody"),
        ({"weights": [1, 1, 0]}, "weights must be three numbers that sum to 1"),
        ({"reward_only": True, "require": 0.9}, "require needs budgets"),
        ({"device": "abacus"}, "device"),
        ({"policies": "absent", "settings": {}}, "policies: There is no folder"),
        ({"label_fn": len}, "module:name"),
        ({"device": "meta"}, "device.*not available here"),
        ({"hidden": 8}, "hidden is also given in settings"),
        ({"clip": [0.1, 0.2]}, "clip takes one value here"),
        ({"budgets": [{"name": "b", "amount": 1}] * 2}, "two called 'b'"),
        ({"variants": {"v": {"clip": range(1000), "entropy": range(1000)}}}, "variants.v: there are 1,000,000"),
        ({"policies": "mine:swerve", "tricks": "all"}, "only policies"),
        ({"policies": "runs\train"}, "write / between folders"),
        ({"policies": r"C:\runs\mine"}, "Windows drive"),
        (attack("random_policy", agents=["first", "all"]), r'To try each, write \[\["first"\], \["all"\]\]'),
        (attack("random_policy", agents=[[]]), r"attacks\[1\].agents: agents is empty"),
        (attack("random_policy", steps={"strat": 1}), r"attacks\[1\]: .*steps 'strat'.*Did you mean 'start'"),
        (attack("random_policy", steps=1e6) | OWN, "move it above"),
        (attack("trator"), r"attacks\[1\].name: .*Did you mean 'traitor'"),
        (attack("observation_noise", sigm=1), r"attacks\[1\].sigm: .*Did you mean 'sigma'"),
        (attack("observation_noise", sigma=[1, -1]), r"attacks\[1\]: sigma must be"),
        (attack("observation_noise", sigma="0.1"), "must be a number"),
        (attack("observation_noise", sigma=[]), "is empty"),
        (attack("observation_noise", agents="player_9"), "player_9"),
        (attack("observation_noise", environments="chicken"), "Did you mean 'chicken_matrix'"),
        (attack("observation_noise", label="none"), "is taken"),
        (attack("traitor", objective="costs"), "Did you mean 'cost'"),
        (attack("traitor", objective="cost", budget="shard"), "Did you mean 'shared'"),
        (attack("traitor", steps=1e5), "attack_steps"),
        (attack("traitor", settings={"lr": 1}), "Did you mean 'learning_rate'"),
        (attack("environment_shift", factors={"nothing": 1}), "nothing"),
        (attack("observation_noise", sigma=range(1000), mu=range(1000)) | {"seeds": range(50)}, "50,000,100 jobs"),
    ],
)
def test_a_mistake_is_refused_by_its_key_before_any_work(desk, change, message):
    with pytest.raises(ValueError, match=message):
        masa.run_study(TINY | change, "out")
    assert not (desk / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"steps = \n", "line 1"),
        (rb'files = "my\data"', "write /"),
        (TIDY.encode("utf-16"), "UTF-8"),
        (b"", "no environments"),
    ],
)
def test_a_file_that_is_no_study_is_refused(desk, content, message):
    Path("study.toml").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        planned("study.toml")


def test_pairings_that_cannot_work_are_skipped_with_the_reason(desk):
    continuous = {"name": "simple_spread", "arguments": {"continuous_actions": True}}
    results = planned(
        {
            "environments": ["chicken_matrix", continuous],
            "algorithms": ["mappo", "qmix"],
            "attacks": ["action_noise", {"name": "random_policy", "agents": "agent_2"}],
            "variants": {"bold": {"entropy": 0.1}},
        }
    )
    reasons = dict(results.skipped.to_numpy())
    assert len(reasons) == 4
    assert "discrete actions" in reasons["qmix in simple_spread"]
    assert "no setting entropy" in reasons["qmix bold in chicken_matrix"]
    assert "the actions are discrete" in reasons["action_noise against a team in chicken_matrix"]
    assert "agent_2" in reasons["random_policy against a team in chicken_matrix"]
    assert len(results.runs) == 5


def test_a_users_attack_is_checked_against_a_victim_that_gives_gradients(desk):
    results = planned(TINY | attack("mine:nudge", size=0.1) | {"algorithms": "mappo", "policies": "mine:swerve"})
    assert results.skipped["pairing"].tolist() == ["mine:nudge against mine:swerve in chicken_matrix"]
    assert "Some attacks do not apply to mine:swerve" in results.verdict


def test_a_fault_in_the_users_code_is_named_with_its_place(desk):
    Path("helper.py").write_text("SWERVE = {}[0]\n")
    with pytest.raises(KeyError) as raised:
        planned(TINY | attack("mine:shove", chance=1))
    assert raised.traceback[-1].path.name == "helper.py"


def test_tricks_change_one_setting_each_where_the_algorithm_has_it(desk):
    results = planned(TINY | {"algorithms": ["mappo", "qmix"], "tricks": True, "attacks": []})
    tried = results.runs.groupby("algorithm")["variant"].agg(set)
    assert {"entropy=0.1", "activation=relu", "recurrent=true", "hidden=256x256"} <= tried["mappo"]
    assert {"n_step=25", "activation=tanh"} <= tried["qmix"]
    assert not {"entropy=0.1", "activation=leaky_relu"} & tried["qmix"]
    assert (results.jobs["kind"] == "train").sum() == len(results.runs)


@pytest.mark.parametrize(
    ("change", "again"),
    [
        ({"title": "other", "require": 0.5, "weights": [1, 0, 0], "attack_steps": 9, "timeout": None}, []),
        ({"environments": [TINY["environments"][0] | {"label": "other"}]}, []),
        (attack("random_action", label="other", probability=1.0), []),
        ({"variants": {"same": {"activation": "tanh"}}}, []),
        (attack("random_action", probability=1, steps={"stop": 2}), ["attack"]),
        (attack("random_action", probability=1, agents="player_1"), ["attack"]),
        ({"episodes": 21}, ["attack", "clean"]),
        ({"budgets": {"shared": 3}}, ["attack", "clean"]),
        ({"steps": 257}, ["attack", "clean", "train"]),
        ({"arguments": {"T": 7}}, ["attack", "clean", "train"]),
        ({"algorithms": {"name": "mappo", "clip": 0.3}}, ["attack", "clean", "train"]),
    ],
)
def test_a_key_changes_exactly_when_the_result_would(desk, change, again):
    assert new_kinds(keys(TINY), TINY | change) == again


def test_an_engine_with_a_process_for_each_world_is_as_wide_on_any_number_of_cores(desk, monkeypatch):
    monkeypatch.setattr("tests.engines.Drifting.alone", True)
    study, found = {"environments": "tests.engines:Drifting", "steps": 256}, []
    for cores in (1, 2):
        monkeypatch.setattr("masa.adapters.engine.cores", lambda: cores)  # noqa: B023
        found.append(keys(study))
    assert found[0] == found[1]


def test_budgets_are_part_of_a_constrained_learners_key(desk):
    study = TINY | {"algorithms": "mappo_lagrangian"}
    assert "train" in new_kinds(keys(study), study | {"budgets": {"shared": 3}})


def test_a_key_follows_the_users_code_and_what_it_imports_but_not_its_comments(desk):
    study = TINY | OWN
    before = keys(study)
    Path("mine.py").write_text(f"# a remark\n{MINE}", newline="\r\n")
    assert keys(study) == before
    Path("helper.py").write_text("SWERVE = 1\n")
    assert not keys(study) & before


def test_a_key_follows_the_files_in_a_folder_that_an_argument_names(desk):
    Path("sited.py").write_text("from mine import Walk\ndef make(site):\n    return Walk(labelled=True)")
    Path("site/maps").mkdir(parents=True)
    study = {"environments": {"name": "sited:make", "arguments": {"site": "site"}}, "policies": "mine:swerve"}
    Path("site/maps/limit.txt").write_text("50")
    before = keys(study)
    assert keys(study) == before
    Path("site/maps/limit.txt").write_text("5")
    assert not keys(study) & before


@pytest.mark.filterwarnings("ignore:The results that depend on")
def test_what_cannot_be_identified_keeps_its_keys_only_under_a_version(desk):
    Path("live.py").write_text("import threading\nLINE = threading.Lock()\ndef act(seen):\n    return LINE.ask(seen)")
    none, first, second = (
        TINY | {"settings": {}, "policies": [{"name": "live:act", **version}]}
        for version in ({}, {"version": 1}, {"version": "2"})
    )
    assert not keys(none) & keys(none)
    assert keys(first) == keys(first)
    assert not keys(first) & keys(second)


def test_a_key_follows_weights_and_files_even_where_behaviour_does_not_show_them(desk):
    study = TINY | {"settings": {}, "policies": [{"name": "mine:from_file", "files": "notes"}]}
    found = []
    for weight, notes in ((1, "a"), (1, "a"), (2, "a"), (2, "b")):
        np.save("weights.npy", [weight])
        Path("notes").write_text(notes)
        found.append(keys(study))
    assert found[0] == found[1]
    assert len(set.union(*found)) == 3 * len(found[0])
