"""The main job on a user's own environment, with Dict observations, masks and an agent that dies."""

from masa import Budget, audit, load_report, make_marl_env, train
from tests.tasks import QUICK_PPO, Cues, in_batches


class Sensed(Cues):
    """Tells each agent when the team has just scored nothing."""

    def step(self, actions):
        observations, rewards, ended, cut, _ = super().step(actions)
        return observations, rewards, ended, cut, {agent: {"missed": rewards[agent] == 0} for agent in rewards}


def test_it_is_wrapped_trained_and_audited_in_ten_lines(tmp_path):
    env = make_marl_env(
        Sensed,
        label_fn=lambda info: {"unsafe"} if info.get("missed") else set(),
        budgets=[Budget(0, "big", "own"), Budget(1, ["small", "big"], "shared")],
    )
    policy = train("mappo", env, discount=0.5, **in_batches(16, 16, Cues.length), **QUICK_PPO)
    report = audit(policy, env, episodes=16, attack_steps=100, effort=20)
    report.save(tmp_path)

    summary = load_report(tmp_path).summary
    clean, worst = summary.iloc[0], summary.loc[summary["return"].idxmin()]
    assert (clean["attack"], clean["return"], clean["satisfied"]) == ("none", Cues.best, 1)
    assert worst["return"] < 3 and worst["srr"] < -0.5 and summary["satisfied"].min() < 0.5
    assert {"iterative_perturbation", "observation_search", "action_search", "traitor_search"} <= set(summary["attack"])
    assert set(report.details["skipped"]) - {"traitor", "adaptive_action"} == {
        "action_noise",
        "environment_shift",
        "reward_flip",
    }
    assert not report.passed
