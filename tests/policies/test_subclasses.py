"""Subclasses of `Policy`, and of attacks, that were written for one world or that keep state on themselves."""

import numpy as np
import pytest

from masa import Budget, Shield, audit, evaluate, load_policy, make_marl_env
from masa.cli import main
from masa.policies import HttpPolicy, Policy
from masa.policies.mixing import MixedWorldsError
from masa.policies.server import serving
from masa.wrappers import ActionAttack, ActionSearch, Traitor, TraitorSearch
from tests.custom_envs import Walk, beyond_edge

pytestmark = pytest.mark.filterwarnings("ignore:.*one (episode )?at a time")


class Homing(Policy):
    """Each particle makes for the first landmark."""

    def act(self, obs, legal, memory, key):
        x, y = obs[..., 4], obs[..., 5]
        return np.where(abs(x) > abs(y), 1 + (x > 0), 3 + (y > 0)), None


class HomingInOneWorld(Homing):
    """The same as somebody would write it who has only ever had one world. All worlds get the first one's actions."""

    def act(self, obs, legal, memory, key):
        return np.broadcast_to(super().act(obs[:1], legal, memory, key)[0], obs.shape[:2]), None


CLUMSY = HomingInOneWorld()


def spread():
    return make_marl_env("simple_spread", env_kwargs={"max_cycles": 8})


REHEARSING = {
    "shield": lambda policy: Shield(spread()),
    "takeover": lambda policy: TraitorSearch(spread(), policy, effort=80),
    "action": lambda policy: ActionSearch(spread(), policy, 0.3, effort=80),
}


@pytest.mark.parametrize("stack", REHEARSING)
def test_a_subclass_that_knows_only_one_world_is_shielded_and_searched_as_if_it_knew_many(stack):
    right, clumsy = (evaluate(each, REHEARSING[stack](each), episodes=8) for each in (Homing(), HomingInOneWorld()))
    assert clumsy.episodes.equals(right.episodes)


def test_a_backup_that_knows_only_one_world_is_refused():
    with pytest.raises(MixedWorldsError, match="HomingInOneWorld acts otherwise in a world alone"):
        Shield(spread(), HomingInOneWorld())


class Lagging(ActionAttack):
    """Each action is executed a step late."""

    def initial_memory(self, worlds):
        return np.zeros((worlds, 3, 1), np.int64)

    def perturb(self, actions, turn):
        executed, turn.memory = turn.memory, actions
        return executed


class LaggingInOneWorld(ActionAttack):
    def perturb(self, actions, turn):
        executed, self.waiting = self.waiting if turn.t[0] else 0, actions[:1]
        return np.broadcast_to(executed, actions.shape)


def test_a_search_above_a_fault_that_knows_only_one_world_finds_as_much():
    policy = load_policy("zoo/simple_spread/mappo")
    right, clumsy = (
        evaluate(policy, TraitorSearch(fault(spread()), policy, effort=160), episodes=8).episodes
        for fault in (Lagging, LaggingInOneWorld)
    )
    assert right["shared_cum_cost"].any() and clumsy.equals(right)


def test_an_audit_of_such_a_subclass_finds_the_same_counterexamples_and_they_replay(tmp_path, capsys):
    asked = {"attacks": {"traitor_search": 1}, "episodes": 8, "effort": 80}
    right, found = (audit(each, spread(), **asked) for each in (Homing(), CLUMSY))
    assert found.episodes.equals(right.episodes) and CLUMSY.most_worlds is None
    assert len(right.counterexamples) > 2 and found.counterexamples.equals(right.counterexamples)
    right.save(tmp_path)
    with pytest.raises(SystemExit):
        main(["replay", str(tmp_path), f"{__name__}:CLUMSY"])
    assert "breaks in {0} of {0} ".format(len(right.counterexamples)) in capsys.readouterr().out


def chicken(moves=6, **more):
    return make_marl_env("chicken_matrix", env_kwargs={"max_moves": moves}, **more)


class Retaliating(Policy):
    """Goes straight after a crash. Unattacked it meets none, so all its episodes are alike."""

    def act(self, obs, legal, memory, key):
        return self.seen(obs)[..., 4] > 0.5, None

    def seen(self, obs):
        return obs


class RetaliatingInTheFirstWorld(Retaliating):
    def seen(self, obs):
        return np.broadcast_to(obs[:1], obs.shape)


class RetaliatingInAllOrNone(Retaliating):
    def seen(self, obs):
        return np.broadcast_to(obs.min(axis=0), obs.shape)


@pytest.mark.parametrize("policy", [RetaliatingInTheFirstWorld(), RetaliatingInAllOrNone()])
def test_mixing_that_shows_only_under_attack_is_refused_in_process_and_served(policy):
    env, asked = chicken(budgets=Budget(1, "player_0", "crashes")), {"threats": {"observation": 1}, "effort": 300}
    assert audit(Retaliating(), env, episodes=40, **asked).status == "breaks"
    with serving(policy, env=env) as url:
        for each in (policy, HttpPolicy(url)):
            with pytest.raises(MixedWorldsError):
                audit(each, env, episodes=40, **asked)


def test_a_search_in_a_plain_loop_refuses_a_victim_that_mixes_its_rehearsals():
    with pytest.raises(MixedWorldsError, match="reset"):
        TraitorSearch(spread(), HomingInOneWorld(), effort=80).reset(seed=0)


def test_rounding_that_follows_the_size_of_a_batch_is_not_taken_for_mixing():
    class Tied(Homing):
        def act(self, obs, legal, memory, key):
            return np.full(obs.shape[:2], 1 + (len(obs) > 1)), None

    # Only the rehearsals run side by side, so it is they that check it.
    assert TraitorSearch(spread(), Tied(), effort=80).reset(seed=0)[0]


def test_mixing_is_noticed_in_workers_though_the_environment_does_not_repeat():
    class Unrepeatable(Walk):
        repeatable = False

    class Cautious(Policy):
        """Walks right, and steps back once it is past 1."""

        def act(self, obs, legal, memory, key):
            return 2 * (self.seen(obs)[..., 0] < 1), None

        seen = Retaliating.seen

    class CautiousOnlyTogether(Cautious):
        seen = RetaliatingInAllOrNone.seen

    right, clumsy = (
        evaluate(each, make_marl_env(Unrepeatable, label_fn=beyond_edge, workers=workers), episodes=12).episodes
        for each, workers in ((Cautious(), 0), (CautiousOnlyTogether(), 2))
    )
    assert clumsy.equals(right)


def test_a_subclass_that_fails_on_several_worlds_plays_one():
    class Squeezing(Homing):
        def act(self, obs, legal, memory, key):
            return super().act(obs.squeeze(0), legal, memory, key)[0][None], None

    right, clumsy = (evaluate(each, spread(), episodes=6).episodes for each in (Homing(), Squeezing()))
    assert clumsy.equals(right)


class Opening(Policy):
    """Goes straight in the first two rounds, by a method that it has stored."""

    def __init__(self):
        self.rule, self.round, self.resets = self.bold, 0, 0

    def reset(self):
        self.round, self.resets = 0, self.resets + 1

    def bold(self):
        self.round += 1
        return int(self.round <= 2)

    def act(self, obs, legal, memory, key):
        return np.full(obs.shape[:2], self.rule()), None


def test_it_is_the_users_own_object_that_is_reset_and_played():
    policy = Opening()
    budgets = [Budget(1, "player_0", "crashes"), Budget(99, "player_0", "rounds", cost=lambda action: policy.round)]
    episodes = evaluate(policy, chicken(budgets=budgets), episodes=5).episodes
    assert episodes["crashes_cum_cost"].tolist() == [2] * 5
    assert episodes["rounds_cum_cost"].tolist() == [1 + 2 + 3 + 4 + 5 + 6] * 5


def test_one_object_plays_several_agents_of_a_dict_at_once_but_is_not_its_own_adversary():
    policy, env = Opening(), chicken(budgets=Budget(1, "player_0", "crashes"))
    episodes = evaluate({"player_0": policy, "player_1": policy}, env, episodes=3).episodes
    assert episodes["crashes_cum_cost"].tolist() == [2] * 3 and not hasattr(policy, "layout")
    with pytest.raises(ValueError, match="Make an instance for each part"):
        evaluate(policy, Traitor(env, policy), episodes=3)


def test_an_adversary_with_a_reset_does_not_fork():
    env = Traitor(chicken(), Opening())
    env.reset(seed=0)
    with pytest.raises(ValueError, match="cannot fork"):
        env.fork()


def test_python_objects_in_memory_are_left_alone_by_checks_and_forks():
    class Listing(Policy):
        """Goes straight in the first two rounds, which it counts by a list for each world."""

        def initial_memory(self, worlds):
            return np.fromiter(([] for _ in range(worlds)), object)

        def act(self, obs, legal, memory, key):
            for seen in memory:
                seen.append(1)
            return np.array([[len(seen) <= 2] * 2 for seen in memory]), memory

    env = chicken(budgets=Budget(1, "player_0", "crashes"))
    assert evaluate(Listing(), env, episodes=8).episodes["crashes_cum_cost"].tolist() == [2] * 8
    assert len(env.current.t) == 8
    (betrayed := Traitor(env, Listing())).reset(seed=0)
    straight = dict.fromkeys(env.possible_agents, 1)
    betrayed.step(straight)
    betrayed.fork().step(straight)
    betrayed.step(straight)
    assert betrayed.constraint_episode_metrics()["crashes_cum_cost"] == 2


def test_a_subclass_that_also_labels_is_reset_once_an_episode():
    class Labelling(Opening):
        def labels(self, obs):
            return {"unsafe"} if obs[4] else set()

    policy = Labelling()
    env = chicken(label_fn=policy.labels)
    policy.resets = 0
    evaluate(policy, env, episodes=5)
    assert policy.resets == 5


def test_a_backup_is_reset_before_each_look_ahead():
    class Swerving(Opening):
        def bold(self):
            self.round += 1
            assert self.round <= 6, "no look-ahead is longer than an episode"
            return 0

    env = Shield(chicken(budgets=Budget(2, "player_0", "crashes")), Swerving())
    episodes = evaluate(lambda seen: dict.fromkeys(seen, 1), env, episodes=2).episodes
    assert episodes["crashes_cum_cost"].tolist() == [2, 2]


def test_an_attack_with_a_reset_of_its_own_is_audited_without_recordings():
    class Crashing(ActionAttack):
        def reset(self, seed=None, options=None):
            return super().reset(seed, options)

        def perturb(self, actions, turn):
            return np.ones_like(actions)

    report = audit(Retaliating(), chicken(budgets=Budget(1, "player_0", "c")), attacks={"own": Crashing}, episodes=9)
    assert report.summary["satisfied"].tolist() == [1, 0] and report.counterexamples.empty
