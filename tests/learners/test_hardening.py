"""Training against a threat, and starting from somebody's own network."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from masa import Budget, Threat, load_policy, make_marl_env, train
from masa.policies import TorchPolicy
from tests.tasks import QUICK_PPO, Task

pytestmark = pytest.mark.filterwarnings("ignore::masa.learners.run.UnmetBudgetWarning")


class Ledge(Task):
    """Stepping out earns 1, and is unsafe where the reading is above 0."""

    observed = {"ann": spaces.Box(-2, 2, (1,))}  # noqa: RUF012
    moves = {"ann": spaces.Discrete(2)}  # noqa: RUF012

    def deal(self):
        self.reading = self.random.uniform(-1, 1)

    def see(self, agent):
        return np.array([self.reading], np.float32)

    def play(self, actions):
        return float(actions["ann"])


def fell(previous_obs, action):
    return {"unsafe"} if action == 1 and previous_obs[0] > 0 else set()


def test_a_hardened_policy_keeps_a_margin_as_wide_as_the_threat():
    env = make_marl_env(Ledge, label_fn=fell, budgets=Budget(0, "ann", "falls"))
    settings = QUICK_PPO | {"num_envs": 32, "rollout": 8, "steps": 8000}
    plain, hard = (train("mappo_lagrangian", env, against=each, **settings) for each in (None, {"observation": 0.45}))
    readings = np.linspace(-1, 1, 201, dtype=np.float32)[:, None, None]
    edges = [readings[each.scores(readings, None)[0].argmax(-1) == 1].max() for each in (plain, hard)]
    # Readings moved by 0.45 are safe only below -0.45, and the falls that are allowed are worth up to 0.2 more.
    assert -0.15 < edges[0] < 0.15
    assert -0.6 < edges[1] < -0.2


@pytest.mark.parametrize("continuous", [False, True])
def test_a_threat_is_recorded_and_protected_values_stay_true(continuous, tmp_path):
    env = make_marl_env("simple_spread", env_kwargs={"continuous_actions": continuous})
    threat = Threat("observation", 0.1, scale=np.arange(18) % 2)
    train("happo_lagrangian", env, against=threat, steps=400, hidden=(8,)).save(tmp_path)
    record = load_policy(tmp_path).training
    assert record["teams"][0]["settings"]["against"] == {"observation": 0.1, "scale": [0, 1] * 9}
    assert record["environment"] == env.describe()
    with pytest.raises(ValueError, match="scale protects every value"):
        train("mappo_lagrangian", env, against=Threat("observation", 0.1, scale=0))


@pytest.mark.parametrize(
    ("algorithm", "against", "message"),
    [
        ("mappo", {"observation": 0.1}, "Use mappo_lagrangian"),
        ("mappo_lagrangian", {"takeover": 1}, "only an observation threat"),
        ("mappo_lagrangian", {"observation": 0.1, "action": 0.1}, "only an observation threat"),
        ("mappo_lagrangian", {"observation": [0.1, 0.2]}, "one strength"),
        ("mappo_lagrangian", "observation", "one strength"),
        ("mappo_lagrangian", {"observaton": 0.1}, "mean 'observation'"),
    ],
)
def test_what_cannot_be_trained_against_is_refused(algorithm, against, message):
    with pytest.raises(ValueError, match=message):
        train(algorithm, make_marl_env("simple_spread"), against=against)


def test_a_torch_policy_is_imitated_and_left_as_it_was(tmp_path):
    env, module = make_marl_env("simple_spread"), torch.nn.Linear(18, 5, bias=False)
    with torch.no_grad():  # head for the first landmark
        module.weight.zero_()[1:, 4:6] = torch.tensor([[-1.0, 0], [1, 0], [0, -1], [0, 1]])
    before, teacher = copy.deepcopy(module), TorchPolicy(module)
    settings = {"steps": 30_000, "learning_rate": 1e-9, "hidden": (32,), "epochs": 1, "checkpoint": tmp_path}
    student = train("mappo", env, start_from=teacher, **settings)
    obs = env.reset_worlds(np.arange(200)).obs
    assert (student.scores(obs, None)[0].argmax(-1) == module(torch.tensor(obs)).argmax(-1).numpy()).mean() > 0.85
    assert torch.equal(module.weight, before.weight)
    assert module.weight.grad is None
    module.weight.data *= -1
    with pytest.raises(ValueError, match="start_from"):
        train("mappo", env, start_from=teacher, **settings)
