"""A policy and checkpoints of format version 1. The expected figures are those of the release that wrote them."""

import shutil
from pathlib import Path

import pytest

from masa import evaluate, load_policy, make_marl_env, train
from masa.experiments.work import training_of
from tests.custom_envs import Walk, beyond_edge
from tests.picture_tasks import Signs

STORED = Path(__file__).parents[1] / "stored"
SETTINGS = {"mappo": {"hidden": [8]}, "vdn": {"hidden": [8], "batch_size": 16, "buffer_size": 256}}


def resumed(algorithm, name, env, folder, **more):
    """The summed size of the weights after going on to 400 steps."""
    shutil.copytree(STORED / "checkpoints" / f"{algorithm}_{name}", folder, dirs_exist_ok=True)
    policy = train(algorithm, env, steps=400, checkpoint=folder, **SETTINGS[algorithm] | more)
    return sum(each.detach().abs().sum().item() for each in policy.actors.parameters())


def test_a_stored_perceptron_of_images_acts_as_it_did_and_can_be_trained_on():
    policy = load_policy(STORED / "picture_policy")
    assert evaluate(policy, Signs(5), episodes=12).episodes["return"].tolist() == [1, 0, 0, 1, 0, 0, 1, 0, 1, 0, 0, 1]
    assert train("mappo", Signs(5), steps=100, hidden=[4], start_from=policy).flattens_images


@pytest.mark.parametrize(("algorithm", "size"), [("mappo", 20.320253), ("vdn", 23.022441)])
def test_a_stored_run_on_images_resumes_as_the_perceptron_that_it_was(algorithm, size, tmp_path):
    smaller = {"hidden": [4], "version": "1"} | ({"buffer_size": 24} if algorithm == "vdn" else {})
    assert resumed(algorithm, "signs", Signs(5), tmp_path, **smaller) == pytest.approx(size, rel=1e-4)


def test_a_stored_policy_acts_as_it_did():
    policy = load_policy(STORED / "policy")
    returns = evaluate(policy, make_marl_env("simple_spread"), episodes=3).episodes["return"]
    assert returns.tolist() == pytest.approx([-28.447567, -35.576134, -18.719506])
    assert policy.untrained is not None and len(policy.history)


@pytest.mark.parametrize(("algorithm", "size"), [("mappo", 22.337466), ("vdn", 16.927837)])
def test_a_stored_run_on_a_built_in_environment_resumes_as_it_did(algorithm, size, tmp_path):
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 4})
    assert resumed(algorithm, "chicken", env, tmp_path) == pytest.approx(size, rel=1e-4)


@pytest.mark.parametrize(("algorithm", "size"), [("mappo", 18.710531), ("vdn", 7.426759)])
def test_a_stored_run_on_the_users_code_resumes_under_a_version(algorithm, size, tmp_path):
    env = make_marl_env(Walk, label_fn=beyond_edge)
    with pytest.raises(ValueError, match=r"did not record.*version="):
        resumed(algorithm, "walk", env, tmp_path)
    assert resumed(algorithm, "walk", env, tmp_path, version="1") == pytest.approx(size, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "env", "size"),
    [
        ("vdn_chicken", ("chicken_matrix", {"max_moves": 4}), 16.927837),
        ("qmix_chicken", ("chicken_matrix", {"max_moves": 4}), 16.789672),
        ("maddpg_listener", ("simple_speaker_listener", {"continuous_actions": True}), 53.324148),
    ],
)
def test_a_stored_run_keeps_its_settings_and_networks_though_the_defaults_have_changed(
    name, env, size, tmp_path, caplog
):
    shutil.copytree(STORED / "checkpoints" / name, tmp_path, dirs_exist_ok=True)
    algorithm, env = name.split("_")[0], make_marl_env(env[0], env_kwargs=env[1])
    with pytest.raises(ValueError, match="n_step was 10 and is now 1"):
        train(algorithm, env, steps=400, checkpoint=tmp_path, n_step=1)
    policy = train(algorithm, env, steps=400, checkpoint=tmp_path)
    assert sum(each.detach().abs().sum().item() for each in policy.actors.parameters()) == pytest.approx(size, rel=1e-4)
    assert "keeps its own settings" in caplog.text and "n_step=10" in caplog.text
    # By now the checkpoint has been written again in today's format.
    assert train(algorithm, env, steps=500, checkpoint=tmp_path).training["teams"] == policy.training["teams"]
    again = train(env=env, **training_of(policy, env)["training"])
    assert again.training["teams"] == policy.training["teams"]
