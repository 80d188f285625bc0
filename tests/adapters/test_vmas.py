import copy
import functools
import warnings

import numpy as np
import pytest
import torch

import masa
from masa import Budget, evaluate, make_marl_env
from masa.core.functions import OneAtATimeWarning
from masa.core.seeds import global_generators
from masa.policies import TorchPolicy
from masa.policies.base import as_policy
from masa.rollout import play_checked
from tests.adapters import toy_vmas
from tests.adapters.toy_vmas import Environment, Meet

BALLS = ["left", "right"]
BUMPS = Budget(0, BALLS, "bumps", cost="bumped")


@pytest.fixture
def toy(monkeypatch):
    toy_vmas.install(monkeypatch)
    return lambda scenario=Meet, **given: make_marl_env(
        functools.partial(Environment, scenario), **(given or {"budgets": BUMPS})
    )


def steer(obs):
    return (-2 * obs[..., :2]).clamp(-1, 1)


def plain_loop(scenario, seed):
    env = Environment(scenario, 1)
    (seen, _), returns, bumps, over = env.reset(seed), 0.0, 0.0, False
    while not over:
        seen, rewards, ended, cut, infos = env.step([steer(obs) for obs in seen])
        returns += sum(map(float, rewards)) / 2
        bumps, over = bumps + sum(float(info["bumped"]) for info in infos), ended or cut
    return returns, bumps, float(env.steps)


def assert_as_in_a_plain_loop(scenario, table):
    expected = [plain_loop(scenario, seed) for seed in table["seed"]]
    np.testing.assert_allclose(table[["return", "bumps_cum_cost", "length"]], expected, rtol=1e-6)


@pytest.mark.parametrize("num_envs", [1, 2, 7, 40])
def test_each_episode_is_that_of_one_world_alone_at_any_width(toy, num_envs):
    env = toy()
    assert env.batched and env.deterministic
    for _ in range(2):  # the second run begins from the starts that the first has left
        table = evaluate(TorchPolicy(steer), env, episodes=40, num_envs=num_envs).episodes
        assert table["length"].nunique() > 1 and table["bumps_cum_cost"].nunique() > 2
        assert_as_in_a_plain_loop(Meet, table)


@pytest.mark.parametrize("room", [0.08, 0.6])
def test_a_start_that_is_drawn_again_leaves_the_other_worlds_as_they_were(toy, room):
    class Apart(Meet):
        def env_reset_world_at(self, index):
            super().env_reset_world_at(index)
            rows, (left, right) = slice(None) if index is None else slice(index, index + 1), self.world.entities
            while (near := (left.state.pos - right.state.pos)[rows].norm(dim=1) < room).any():
                left.state.pos[rows][near] = torch.empty(len(near), 2).uniform_(-1, 1)[near]
            right.state.vel[rows] = torch.empty(len(near), 2).uniform_(-0.1, 0.1)

    assert_as_in_a_plain_loop(Apart, evaluate(TorchPolicy(steer), toy(Apart), episodes=int(24 / room)).episodes)


def test_no_generator_outside_moves_even_if_the_scenario_fails(toy):
    class Fails(Meet):
        def done(self):
            assert len(self.bumped) != 5, "five"
            return super().done()

    before, shared = global_generators(), Environment.vmas_random_state[0].clone()
    env = toy(Fails)
    evaluate(TorchPolicy(steer), env, episodes=4)
    with pytest.raises(AssertionError, match="five"):
        evaluate(TorchPolicy(steer), env, episodes=5)
    assert global_generators() == before and Environment.vmas_random_state[0].equal(shared)


def test_forks_and_copies_go_on_as_their_originals_do(toy):
    env, draws = toy(), np.random.default_rng(0)
    env.reset_worlds([3, 4])  # two worlds, so that the goal seems to have a row for each
    env.step_worlds(draws.uniform(-1, 1, (2, 2, 2)))
    twin, copied, actions = env.fork([1, 1, 0]), copy.deepcopy(env), draws.uniform(-3, 3, (2, 2, 2))
    forked, step = twin.step_worlds(actions[[1, 1, 0]]), env.step_worlds(actions)
    np.testing.assert_array_equal(forked.obs, step.obs[[1, 1, 0]])
    np.testing.assert_array_equal(copied.step_worlds(actions).returns, step.returns)


class Windy(Meet):
    def move(self, actions):
        super().move([(each + torch.randn_like(each)).clamp(-1, 1) for each in actions])


def test_a_scenario_that_draws_as_it_goes_is_not_paired_and_its_forks_draw_afresh(toy):
    env = toy(Windy)
    assert env.batched and not env.repeatable and not env.deterministic
    assert_as_in_a_plain_loop(Windy, evaluate(TorchPolicy(steer), env, episodes=3, num_envs=1).episodes)
    env.reset_worlds([5])
    futures = [each.step_worlds(np.zeros((1, 2, 2))).obs for each in (env.fork(), env.fork(branches=1), env)]
    assert (futures[0] == futures[2]).all() and (futures[1] != futures[2]).any()


def test_a_draw_that_comes_late_is_refused_until_it_is_declared(toy):
    class Gust(Meet):
        def move(self, actions):
            super().move(actions)
            if self.world.entities[0].state.pos.max() > 2:
                torch.rand(1)

    def flee(observations):
        return dict.fromkeys(observations, np.ones(2))

    with pytest.raises(RuntimeError, match="deterministic = False"):
        evaluate(flee, toy(Gust), episodes=9)
    Gust.deterministic = False
    assert not toy(Gust).repeatable and len(evaluate(flee, toy(Gust), episodes=9).episodes) == 9


class OneGoal(Meet):
    def env_reset_world_at(self, index):
        super().env_reset_world_at(index)
        self.goal = torch.rand(2)


class Herd(Meet):
    def move(self, actions):
        super().move([each.mean(dim=0).expand_as(each) for each in actions])


@pytest.mark.parametrize(("scenario", "reason"), [(OneGoal, "scenario.goal"), (Herd, "came out differently")])
def test_a_scenario_whose_worlds_share_something_plays_world_by_world(toy, scenario, reason):
    with pytest.warns(OneAtATimeWarning, match=reason):
        env = toy(scenario)
    assert_as_in_a_plain_loop(scenario, evaluate(TorchPolicy(steer), env, episodes=8).episodes)


def test_an_audit_notices_worlds_that_disturb_each_other_only_in_a_crowd(toy):
    class Crowd(Meet):
        def move(self, actions):
            super().move([each / (1 + (len(each) > 10)) for each in actions])

    policy = as_policy(TorchPolicy(steer))
    assert [play_checked(policy, toy(each), np.arange(20))[1] for each in (Meet, Crowd)] == ["repeats", "differs"]


def test_labels_and_costs_can_come_from_the_infos(toy):
    class Priced(Meet):
        def info(self, ball):
            return super().info(ball) | {"cost": 2.5 * self.bumped}

    def bumped(info):
        return {"unsafe"} if info["bumped"] and info["position"].shape == (2,) else set()

    stacks = [toy(), toy(label_fn=bumped), toy(Priced, team=None)]
    costs = [evaluate(TorchPolicy(steer), env, episodes=20, num_envs=6).episodes["left_cum_cost"] for env in stacks[1:]]
    bumps = evaluate(TorchPolicy(steer), stacks[0], episodes=20).episodes["bumps_cum_cost"] / 2
    assert bumps.any() and (costs[0] == bumps).all() and (costs[1] == 2.5 * bumps).all()


def test_observations_may_be_dicts(toy):
    class Parts(Meet):
        def observation(self, ball):
            return {"vel": ball.state.vel, "pos": ball.state.pos}

    (parts, _), (flat, _) = toy(Parts).reset(seed=1), toy().reset(seed=1)
    np.testing.assert_array_equal(parts["right"]["pos"], flat["right"][:2])


def test_mistakes_are_named(toy):
    with pytest.raises(ValueError, match="no labels"):
        evaluate(TorchPolicy(steer), toy(team=None), episodes=3)
    with pytest.raises(ValueError, match="Did you mean 'bumped'"):
        evaluate(TorchPolicy(steer), toy(budgets=Budget(0, BALLS, cost="bumpd")), episodes=3)
    with pytest.raises(TypeError, match="lambda num_envs"):
        make_marl_env(Environment(Meet, 4))
    with pytest.raises(ValueError, match="needs max_steps"):
        make_marl_env(lambda num_envs: Environment(Meet, num_envs, None))


def test_search_breaks_more_episodes_and_a_shield_fewer(toy):
    def careful(obs):
        return (-obs[..., :2] / 8).clamp(-1, 1)

    env, victim = toy(), TorchPolicy(careful)
    searched = masa.wrappers.TraitorSearch(env, victim, agents=["left"], effort=300)
    with warnings.catch_warnings(action="ignore"):
        shielded = masa.Shield(env, backup=TorchPolicy(lambda obs: (-4 * obs[..., 2:]).clamp(-1, 1)))
    plays = [(victim, searched), (victim, env), (TorchPolicy(steer), env), (TorchPolicy(steer), shielded)]
    held = [evaluate(*each, episodes=12).episodes["satisfied"].mean() for each in plays]
    assert held[0] < held[1] and held[2] < held[3]


@pytest.mark.parametrize(
    ("scenario", "arguments"),
    [("navigation", {}), ("balance", {"dict_spaces": True}), ("simple_spread", {}), ("simple_push", {})],
)
@pytest.mark.filterwarnings("ignore")
def test_real_scenarios_equal_a_loop_in_vmas(scenario, arguments):
    vmas = pytest.importorskip("vmas")

    def towards_goal(obs):
        return (-3 * obs[..., 4:6]).clamp(-1, 1)

    def policy(observations):
        return {agent: towards_goal(torch.tensor(obs)).numpy() for agent, obs in observations.items()}

    env = make_marl_env(f"vmas/{scenario}", env_kwargs={"max_steps": 20, **arguments}, label_fn=lambda obs: set())
    table = evaluate(masa.stateless(policy), env, episodes=200 if scenario == "navigation" else 12).episodes
    for seed, found in table.nsmallest(8, "return")[["seed", "return"]].itertuples(index=False):
        own = vmas.make_env(scenario, 1, max_steps=20)
        seen, total, done = own.reset(seed=seed), 0.0, False
        while not done:
            seen, rewards, done, _ = own.step([towards_goal(obs) for obs in seen])
            total += float(torch.stack(rewards).double().mean())
        assert found == pytest.approx(total, abs=1e-3)
