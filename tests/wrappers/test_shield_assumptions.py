"""A shield whose assumptions fail says so, and does not go on vouching."""

import functools

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from masa import Budget, Shield, Sweep, audit, compare, evaluate, make_marl_env
from masa.wrappers import AttackSpec, RandomAction, ShieldWarning, WeakBackupWarning
from masa.wrappers.base import Wrapper


class Lift(ParallelEnv):
    """Action 1 goes up a floor and 0 stays. Each step above the `roof` costs 1."""

    metadata, possible_agents, deterministic = {"name": "lift"}, ("car",), True

    def __init__(self, roof=3, steps=8):
        self.roof, self.steps = roof, steps

    def observation_space(self, agent):
        return spaces.Box(0, 99, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.array([self.floor, self.t], np.float32)

    def _info(self):
        return {"car": {"cost": float(self.floor > self.roof)}}

    def reset(self, seed=None, options=None):
        self.agents, (self.floor, self.t) = ["car"], options["state"] if options else (0, 0)
        return {"car": self.state()}, self._info()

    def step(self, actions):
        self.floor, self.t = self.floor + actions["car"], self.t + 1
        self.agents = ["car"] * int(self.t < self.steps)
        return {"car": self.state()}, {"car": self.floor}, {"car": False}, {"car": not self.agents}, self._info()


def lift(kind=Lift, **arguments):
    return make_marl_env(kind, env_kwargs=arguments, budgets=Budget(0, "car", "roof"))


def stay(observations):
    return dict.fromkeys(observations, 0)


def rise(observations):
    return dict.fromkeys(observations, 1)


def play(policy, env):
    """Whether the shield vouched for an episode of a plain loop, and its cost."""
    observations, _ = env.reset(seed=0)
    while env.agents:
        observations, *_, infos = env.step(policy(observations))
    metrics = env.constraint_episode_metrics()
    return next(iter(infos.values()))["vouched"], metrics[f"{env.budgets[-1].name}_cum_cost"]


def test_a_setting_of_the_users_own_instance_reaches_the_look_aheads():
    env = lift()
    env.unwrapped.roof = 1
    assert play(rise, Shield(env, stay)) == (True, 0) and env.unwrapped.floor == 1


def test_it_vouches_for_nothing_where_forks_are_charged_otherwise():
    class Drifting(Lift):
        def reset(self, seed=None, options=None):
            self.roof = 1 + (self.roof + 1) % 3
            return super().reset(seed, options)

    assert not play(rise, Shield(lift(Drifting), stay))[0]


def test_a_backup_that_ignores_a_mask_is_refused():
    class NoStopping(Lift):
        def _info(self):
            return {"car": super()._info()["car"] | {"action_mask": np.array([self.floor != 1, 1], np.int8)}}

    with pytest.raises(ValueError, match="backup chose an action for 'car' that its mask forbids"):
        play(rise, Shield(lift(NoStopping), stay))


def declaring(rule, action=0):
    def backup(observations):
        return dict.fromkeys(observations, action)

    backup.safe_for_ever = rule
    return backup


def test_the_backup_stays_safe_after_it_has_stopped_saying_so():
    backup = declaring(lambda obs: (obs[:, 0, 0] <= 3) & (obs[:, 0, 1] <= 1))
    assert play(rise, Shield(lift(), backup, horizon=1)) == (True, 0)


def test_a_false_declaration_neither_passes_the_trials_nor_breaks_a_promise_quietly():
    with pytest.warns(WeakBackupWarning, match="only 0%"):
        env = Shield(lift(), declaring(lambda obs: obs[:, 0, 0] >= 0, action=1))
    with pytest.warns(ShieldWarning, match="promise is void"):
        play(rise, env)
    with pytest.raises(ValueError, match=r"safe_for_ever must answer .* got \(1, 1\)"):
        play(rise, Shield(lift(), declaring(lambda obs: obs[:, :, 0] >= 0)))


def test_a_simulators_declaration_does_not_hold_through_somebody_elses_layer():
    class Swapped(Wrapper):
        def before_step(self, actions):
            return 1 - actions

    with pytest.warns(WeakBackupWarning):
        assert not play(stay, Shield(Swapped(make_marl_env("chicken_matrix", env_kwargs={"max_moves": 10}))))[0]


def test_a_model_that_cannot_stand_for_the_environment_is_refused():
    def spread(steps):
        return make_marl_env("simple_spread", env_kwargs={"max_cycles": steps})

    with pytest.raises(ValueError, match="end after 5 steps"):
        Shield(spread(6), model=spread(5))
    with pytest.raises(ValueError, match="end after 5 steps"):
        play(rise, Shield(lift(), stay, model=lift(steps=5)))
    with pytest.raises(ValueError, match="cannot be set from a state"):
        Shield(make_marl_env("platoon_slowdown"), model=make_marl_env("platoon_slowdown"))
    with pytest.raises(ValueError, match="separate simulator"):
        Shield(lift(own := Lift()), stay, model=own)


def test_an_attack_whose_side_is_unknown_is_refused():
    class Stuck(BaseParallelWrapper):
        def step(self, actions):
            return self.env.step(rise(actions))

    env = Shield(lift(), stay)
    with pytest.raises(ValueError, match="whether Stuck acts on the policy or on the actuators"):
        audit(stay, env, attacks={"stuck": lambda env: Stuck(env)}, episodes=2)
    above = AttackSpec("stuck", "", lambda env: Stuck(env), side="above").attacked(env)
    assert evaluate(stay, above, episodes=1).episodes["satisfied"].all()


def test_foresight_is_named_wherever_it_could_flatter():
    undeclared = type("Undeclared", (Lift,), {"deterministic": False})
    with pytest.warns(ShieldWarning, match="real episode's random draws"):
        env = Shield(lift(undeclared), stay)
    reports = [audit(rise, each, attacks={"observation_noise": 0.1}, episodes=2) for each in (lift(undeclared), env)]
    assert "no evidence" in " ".join(str(compare(*reports)).split())


def test_a_comparison_says_when_the_attack_or_the_environment_has_changed():
    def audited(roof, steps):
        slips = Sweep("slips", lambda env, share: RandomAction(env, share, steps=range(steps)), [1], refined=False)
        return audit(stay, lift(functools.partial(Lift, roof)), attacks=[slips], episodes=2)

    before = audited(3, 8)
    for after, changed in ((audited(3, 8), None), (audited(3, 1), "slips"), (audited(9, 8), "the environment")):
        text = " ".join(str(compare(before, after)).split())
        assert f"the arguments of {changed} differ" in text if changed else "differ" not in text
