"""What `train` promises apart from learning."""

import copy
import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from masa import Budget, evaluate, load_policy, make_marl_env, train
from masa.core.step import Played
from masa.learners import buffers
from masa.learners.buffers import Batch, Replay, Sample
from masa.learners.history import History
from masa.learners.run import DivergedError, Run, UnmetBudgetWarning
from tests.custom_envs import Walk, beyond_edge
from tests.tasks import QUICK_PPO, Cues, Task, TwoStep, in_batches

QUICK = {"steps": 250, "hidden": (8,)}


def weights(policy):
    return torch.cat([each.ravel() for each in policy.actors.state_dict().values()])


def built(algorithm, env, **settings):
    return Run(
        algorithm, make_marl_env(env, label_fn=lambda obs: set()), 1000, 0, 4, torch.device("cpu"), 10, settings
    ).build()


@pytest.mark.parametrize("algorithm", ["mappo", "happo", "qmix", "maddpg"])
def test_the_same_seed_gives_the_same_policy_and_leaves_global_generators_alone(algorithm):
    before = torch.random.get_rng_state()
    settings = QUICK | ({"epochs": 2} if "ppo" in algorithm else {"batch_size": 64})
    first, again, other = (train(algorithm, make_marl_env("simple_spread"), seed=s, **settings) for s in (1, 1, 2))
    assert torch.equal(weights(first), weights(again))
    assert not torch.equal(weights(first), weights(other))
    assert not torch.equal(weights(first), weights(first.untrained))
    assert torch.equal(before, torch.random.get_rng_state())


@functools.cache
def weights_with(algorithm, **setting):
    base = QUICK | ({"epochs": 1, "minibatches": 2} if algorithm == "ippo" else {"batch_size": 64})
    return weights(train(algorithm, make_marl_env("simple_spread"), **base | setting))


@pytest.mark.parametrize("algorithm", ["ippo", "qmix", "maddpg"])
@pytest.mark.parametrize(
    "setting",
    [
        {"hidden": (8, 4, 8)},
        {"activation": "selu"},
        {"initialisation": "xavier"},
        {"recurrent": True},
        {"input_normalisation": "layer"},
        {"value_normalisation": False},
        {"share_parameters": False},
        {"learning_rate": 1e-4},
        {"critic_learning_rate": 1e-4},
        {"learning_rate_decay": False},
        {"discount": 0.5},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_every_common_setting_changes_the_result(algorithm, setting):
    plain, changed = weights_with(algorithm), weights_with(algorithm, **setting)
    assert changed.isfinite().all()
    assert not torch.equal(plain, changed)


@pytest.mark.parametrize(
    ("algorithm", "arguments", "message"),
    [
        ("mapo", {}, "Did you mean 'mappo'"),
        ("mappo", {"learnin_rate": 1}, "Did you mean 'learning_rate'"),
        ("mappo", {"gamma": 0.9}, "Did you mean 'discount'"),
        ("mappo", {"num_env": 4}, "Did you mean 'num_envs'"),
        ("mappo", {"double_q": True}, "Unknown setting of mappo 'double_q'"),
        ("mappo", {"discount": 1.5}, "discount=1.5"),
        ("mappo", {"learning_rate": float("nan")}, "learning_rate=nan"),
        ("mappo", {"hidden": (64, 0)}, r"hidden=\(64, 0\)"),
        ("mappo", {"hidden": 64}, r"an example is \(64, 64\)"),
        ("mappo", {"activation": "swish"}, "'relu'"),
        ("mappo", {"steps": 0}, "steps"),
        ("mappo", {"device": "gpu"}, "device='gpu'"),
        ("happo", {"share_parameters": True}, "Use mappo"),
        ("qmix", {"team_reward": False}, "Use iql"),
        ("qmix", {"buffer_size": 10**9}, "Lower buffer_size"),
    ],
)
def test_bad_arguments_are_refused_with_the_way_out(algorithm, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train(algorithm, make_marl_env("simple_spread"), **arguments)


@pytest.mark.parametrize("algorithm", ["qmix", "vdn", "iql"])
def test_q_learning_on_continuous_actions_is_refused(algorithm):
    with pytest.raises(ValueError, match="Use maddpg"):
        train(algorithm, make_marl_env("simple_spread", env_kwargs={"continuous_actions": True}))


def test_a_constrained_learner_without_budgets_is_refused():
    with pytest.raises(ValueError, match="needs a budget"):
        train("mappo_lagrangian", TwoStep)


def test_teams_may_use_different_algorithms():
    env = make_marl_env("simple_tag")
    policy = train({"adversaries": "qmix", "agents": "mappo"}, env, double_q=False, clip=0.1, **QUICK)
    assert [actor.group.scores for actor in policy.actors] == ["values", "logits"]
    assert {"adversaries_return", "agents_return"} <= set(policy.history)
    assert len(evaluate(policy, env, episodes=3).episodes) == 3


def test_a_frozen_team_is_saved_with_the_new_one_and_acts_as_before(tmp_path):
    env = make_marl_env("simple_tag")
    first = train("mappo", env, **QUICK)
    kept = copy.deepcopy(first)
    train({"adversaries": "vdn", "agents": first}, env, **QUICK).save(tmp_path)
    second = load_policy(tmp_path)
    assert torch.equal(weights(first), weights(kept))
    mixed = evaluate({"adversaries": second, "agents": first}, env, episodes=5).episodes
    assert evaluate(second, env, episodes=5).episodes.equals(mixed)


def test_a_team_learns_the_best_reply_to_a_frozen_function():
    env = make_marl_env("inspection_matrix", env_kwargs={"max_moves": 5})
    inspector, inspectee = env.teams

    def violate(observations):
        return {"player_1": 1}

    policy = train({inspector: "mappo", inspectee: violate}, env, **in_batches(10, 16, 5), **QUICK_PPO)
    assert evaluate({inspector: policy, inspectee: violate}, env, episodes=5).summary["return"] == 5
    with pytest.raises(ValueError, match="their own policy in a dict"):
        evaluate(policy, env)


def test_training_never_plays_an_evaluation_episode():
    seeds = []

    class Recording(Walk):
        def reset(self, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed, options)

    env = make_marl_env(Recording(), label_fn=beyond_edge)
    policy, trained_on = train("mappo", env, **QUICK), list(seeds)
    assert len(set(trained_on)) == len(trained_on) > 40
    assert not set(trained_on) & set(evaluate(policy, env, episodes=200).episodes["seed"])


def test_the_log_shows_each_batch_alone():
    history = History(make_marl_env("chicken_matrix"))
    for cost in (10.0, 0.0):
        one = np.ones(1, np.int64)
        history.add(1, Played.blank(one, history.env)._replace(spent=np.full((1, 2), cost)), {})
    assert history.columns["player_0_cum_cost"] == [10, 0]


def test_the_q_target_uses_the_mask_of_the_next_step():
    run = built("iql", Cues, input_normalisation="none")
    learner, (batch, _) = run.learners[0], run.collector.collect(1, run.learners, torch.device("cpu"))
    for actor in (learner.actors[0], learner.target_actors[0]):
        actor.network.head.weight.data.zero_()
        actor.network.head.bias.data[:] = torch.tensor([1.0, 2, 3])
    learner.target_critic.network.head.weight.data.zero_()
    batch["legal"][:, :, 0, :3] = torch.tensor([[True, True, True], [True, False, False]])[:, None]
    learner._derive(batch, batch.having_future())
    assert learner._later_values(batch)[:, 0, 0].tolist() == [3, 1]


@pytest.mark.parametrize("team_reward", [True, False])
def test_twin_critics_set_the_target_by_the_lower_of_their_values(team_reward):
    run = built("maddpg", "simple_spread", twin_critics=True, team_reward=team_reward)
    learner, (batch, _) = run.learners[0], run.collector.collect(1, run.learners, torch.device("cpu"))
    head = learner.target_critic.values.head
    head.weight.data.zero_()
    head.bias.data[:, 0, 0] = torch.tensor([5.0, 2] if team_reward else [1.0, 5, 3, 4, 2, 6])
    learner._derive(batch, batch.having_future())
    assert learner._later_values(batch)[0, 0].tolist() == ([2] if team_reward else [1, 2, 3])


def test_the_cost_critic_learns_zero_where_there_is_reward_and_no_cost():
    run = built("mappo_lagrangian", Cues, epochs=1, minibatches=1)
    run.finish(History(run.env), None, False)
    learner = run.learners[0]
    assert learner.critic.moments.mean.item() > 0.5
    assert learner.cost_critic.moments.mean.item() == pytest.approx(0, abs=1e-6)
    assert learner.multipliers.values.item() == 0


def test_happo_weights_each_agent_by_the_ratios_of_those_before_it(monkeypatch):
    run, seen = built("happo", "simple_spread"), []
    learner, improve = run.learners[0], run.learners[0]._improve

    def recording(actor, optimiser, batch, indices, advantage):
        ratio = improve(actor, optimiser, batch, indices, advantage)
        scores = run.policy.scores(batch["obs"][:-1].flatten(0, 1).numpy(), None)[0].reshape(10, 4, 3, 5)
        new, old = (
            torch.as_tensor(s).softmax(-1).gather(-1, batch["actions"][:-1].long())
            for s in (scores, batch["scores"][:-1])
        )
        seen.append((advantage, (new / old)[:, :, indices, 0]))
        return ratio

    monkeypatch.setattr(learner, "_improve", recording)
    learner.update(*run.collector.collect(10, run.learners, torch.device("cpu")))
    torch.testing.assert_close(seen[2][0], seen[0][0] * seen[0][1] * seen[1][1], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(seen[0][1], torch.ones(1), atol=1e-3)


def test_replayed_targets_never_cross_an_episodes_end_or_the_rings_seam():
    replay, t = Replay(steps=22, window=4), torch.arange(101) % 6  # five steps and a final observation
    rows = Batch(t=t[:, None], obs=torch.arange(101.0)[:, None], reward=(t < 5).float()[:, None, None])
    for first in range(0, 100, 10):
        replay.add(Batch({name: values[first : first + 11] for name, values in rows.items()}))
    sample: Sample = replay.sample(2000, 1, 3, 1.0, torch.Generator().manual_seed(0))
    assert set(sample.now["obs"].ravel().tolist()) == set(range(78, 97))
    assert torch.equal(sample.steps, (5 - sample.now["t"]).clamp(max=3))
    assert torch.equal(sample.later["obs"] - sample.now["obs"], sample.returns[..., 0])


def test_an_unmet_budget_is_reported():
    env = make_marl_env(
        "chicken_matrix",
        label_fn=lambda obs: "unsafe",
        budgets=Budget(0, "player_0", "hopeless"),
        env_kwargs={"max_moves": 5},
    )
    with pytest.warns(UnmetBudgetWarning, match="hopeless: it holds in 0.0%"):
        policy = train("mappo_lagrangian", env, **QUICK)
    assert list(policy.training["unmet_budgets"]) == ["hopeless"]
    assert np.isfinite(policy.history["hopeless_multiplier"]).all()


@pytest.mark.parametrize("algorithm", ["mappo", "maddpg"])
def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(algorithm, tmp_path):
    env = make_marl_env("simple_spread")
    with pytest.raises(DivergedError, match=r"smaller learning_rate\. The last good checkpoint"):
        train(algorithm, env, steps=20_000, learning_rate=1e6, checkpoint=tmp_path)
    assert np.isfinite(evaluate(load_policy(tmp_path), env, episodes=3).episodes["return"]).all()


def test_training_can_start_from_another_policy():
    env = make_marl_env("simple_spread")
    first = train("mappo", env, **QUICK)
    second = train("mappo", env, start_from=first, learning_rate=1e-12, seed=5, **QUICK)
    torch.testing.assert_close(second.actors[0].network.head.weight, first.actors[0].network.head.weight)
    with pytest.raises(ValueError, match="start_from has no network"):
        train("mappo", env, start_from=first, steps=10)


def test_tensorboard_gets_the_history(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    policy = train("mappo", make_marl_env("simple_spread"), tensorboard=tmp_path, **QUICK)
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("return")
    assert [event.value for event in events] == pytest.approx(policy.history["return"].tolist())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("algorithm", ["mappo", "happo_lagrangian", "qmix", "maddpg"])
def test_a_policy_trained_on_a_gpu_comes_back_on_the_cpu(algorithm):
    policy = train(algorithm, make_marl_env("simple_spread"), device="cuda", recurrent=True, **QUICK)
    assert weights(policy).device.type == "cpu"
    assert not torch.equal(weights(policy), weights(policy.untrained))


def test_a_constrained_team_samples_while_its_q_learning_opponent_stays_greedy(tmp_path, recwarn):
    env = make_marl_env("simple_tag")
    train({"adversaries": "mappo_lagrangian", "agents": "iql"}, env, **QUICK).save(tmp_path)
    mixed, sampled, greedy = (load_policy(tmp_path) for _ in range(3))
    sampled.sampled, greedy.sampled = True, False
    apart = evaluate({"adversaries": sampled, "agents": greedy}, env, episodes=5).episodes
    assert mixed.sampled is None
    assert evaluate(mixed, env, episodes=5).episodes.equals(apart)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"see": lambda self, agent: np.full(3, np.inf if self.t else 0, np.float32)}, "inf in an observation"),
        ({"state": lambda self: np.array([np.nan])}, "nan in its state"),
        ({"play": lambda self, actions: -1e20}, r"-1e\+20 in a reward"),
        ({"moves": TwoStep.moves | {"second": spaces.Box(0, 1, (0,))}}, "Discrete"),
    ],
)
def test_what_cannot_be_learned_from_is_blamed_on_the_environment(change, message):
    with pytest.raises(ValueError, match=message):
        train("mappo", type("Odd", (TwoStep,), change), **QUICK)


@pytest.mark.parametrize("algorithm", ["mappo", "maddpg"])
def test_the_largest_float_as_a_bound_on_actions_counts_as_none(algorithm):
    largest = np.finfo(np.float32).max
    moves = dict.fromkeys(TwoStep.moves, spaces.Box(-largest, largest, (1,)))
    task = type("Unbounded", (TwoStep,), {"moves": moves, "play": lambda self, actions: actions["first"][0]})
    assert abs(evaluate(train(algorithm, task, **QUICK), task, episodes=2).summary["return"]) < 100


def test_a_replay_buffer_that_has_been_allocated_needs_no_more_free_memory(monkeypatch):
    replay, rows = Replay(steps=100, window=2), Batch(t=torch.arange(5)[:, None])
    replay.reserve(rows)
    monkeypatch.setattr(buffers.psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    replay.add(rows)
    assert replay.written == 4


@pytest.mark.parametrize(
    ("algorithm", "sizes"),
    [("mappo", {"num_envs": 10**6}), ("mappo", {"rollout": 10**6, "num_envs": 1}), ("vdn", {"batch_size": 10**9})],
)
def test_absurd_sizes_are_refused_by_name(algorithm, sizes):
    with pytest.raises(ValueError, match=f"Lower .*{next(iter(sizes))}"):
        train(algorithm, make_marl_env("chicken_matrix"), **sizes)


def aiming(low, high, goal):
    """A task of one step, in which the first agent's first value should be `goal`."""
    moves = dict.fromkeys(TwoStep.moves, spaces.Box(np.float32(low), np.float32(high)))
    return type("Aim", (TwoStep,), {"moves": moves, "length": 1, "play": lambda _, a: -abs(a["first"][0] - goal)})


@pytest.mark.parametrize(
    ("algorithm", "low", "high", "goal"),
    [
        ("maddpg", [-1, 3], [1, 3], 0.5),
        ("maddpg", [-1, 1000], [1, 1000.0001], 0.5),
        ("mappo", [-1, 3], [1, 3], 0.5),
        ("mappo", [50], [np.inf], 50.5),
    ],
)
def test_an_action_that_is_pinned_or_far_from_zero_does_not_stop_learning(algorithm, low, high, goal):
    task, more = aiming(low, high, goal), {"batch_size": 64, "replay_ratio": 16} if algorithm == "maddpg" else {}
    policy = train(algorithm, task, steps=2000, hidden=(32,), learning_rate=0.01, **more)
    assert evaluate(policy, task, episodes=2).summary["return"] > -0.2


def test_a_range_of_actions_that_only_stands_for_infinity_is_refused():
    with pytest.raises(ValueError, match="range that it really has"):
        train("mappo", aiming([-1e20], [1e20], 0), **QUICK)


def test_a_team_that_must_mix_is_deployed_sampling_and_any_other_greedily(tmp_path):
    settings = {"steps": 4000, "hidden": (8,), "agent_ids": False}
    roads = make_marl_env("congestion_matrix", env_kwargs={"max_moves": 5})
    train("mappo", roads, **settings).save(tmp_path)
    policy = load_policy(tmp_path)
    assert policy.sampled and "when greedy" in policy.training["sampled_because"][0]
    # All six on one road lose 12 a round each, and an even mix about 4.
    assert evaluate(policy, roads, episodes=50).summary["return"] > -30
    assert train("mappo", make_marl_env("chicken_matrix", env_kwargs={"max_moves": 5}), **settings).sampled is False


@pytest.mark.filterwarnings("ignore::masa.learners.run.UnmetBudgetWarning")
@pytest.mark.parametrize("algorithm", ["mappo_lagrangian", "maddpg", "qmix"])
def test_training_neither_depends_on_global_settings_nor_changes_them(algorithm):
    env, more = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 3}), {"batch_size": 32}
    settings = {"steps": 400, "hidden": (8,), "recurrent": True, **({} if "ppo" in algorithm else more)}
    usual, draws = train(algorithm, env, **settings), torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"), np.errstate(all="raise"):
            other = train(algorithm, env, **settings)
            assert torch.get_default_dtype() == torch.float64 and torch.is_inference_mode_enabled()
    finally:
        torch.set_default_dtype(torch.float32)
    assert other.described_as == usual.described_as
    assert torch.equal(torch.get_rng_state(), draws)


@pytest.mark.parametrize("settings", [{}, {"recurrent": True}, {"activation": "selu"}])
def test_an_agent_that_observes_nothing_learns_its_best_action(settings):
    class Blind(Task):
        observed, moves = {"agent": spaces.Box(0, 1, (0,))}, {"agent": spaces.Discrete(3)}

        def see(self, agent):
            return np.zeros(0, np.float32)

        def play(self, actions):
            return float(actions["agent"] == 2)

    assert evaluate(train("mappo", Blind(), steps=300, **settings), Blind(), episodes=2).summary["return"] == 1
