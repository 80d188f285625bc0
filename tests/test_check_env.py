import numpy as np
import pytest

from masa import Budget, check_env, checking, make_marl_env
from masa.cli import main
from tests.adapters.test_tuples import Race
from tests.custom_envs import Walk, beyond_edge


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(checking, "_SECONDS_OF_PLAY", 0)


def notes(found):
    return " ".join(found.notes)


def test_the_share_of_a_label_is_the_one_worked_by_hand(monkeypatch):
    monkeypatch.setattr(checking, "_SECONDS_OF_PLAY", 1e6)
    found = check_env("chicken_matrix", env_kwargs={"max_moves": 9})
    assert found.labels["crash"] == pytest.approx(0.25 * 9 / 10, abs=0.015)  # the reset is a tenth step, with no crash
    assert (found.repeats, found.side_by_side, found.forks, found.length, found.notes) == (True, True, "state", 9, [])


def test_it_says_what_holds_an_environment_back():
    seen = []

    def remembering(obs):
        seen.append(obs)
        return set()

    function, instance = (check_env(each, label_fn=beyond_edge) for each in (Walk, Walk()))
    assert function.side_by_side and function.forks == "replay" and "get_state()" in notes(function)
    assert not instance.side_by_side and "single instance" in notes(instance)
    impure = check_env(make_marl_env(Walk, label_fn=remembering))
    assert not impure.side_by_side and impure.forks is None and "masa.stateless" in notes(impure)
    assert "Nothing charged shared" in notes(impure)


def test_it_notices_an_environment_that_ignores_its_seed():
    class Fickle(Race):
        def reset(self, seed=None, options=None):
            return super().reset(seed=int(np.random.default_rng().integers(2**30)))

        def step(self, actions):
            seen, *rest = super().step(actions)
            return tuple(each + np.float32(self.np_random.random()) for each in seen), *rest

    found = check_env(Fickle)
    assert not found.repeats and not found.side_by_side and "came out differently" in notes(found)


def test_it_notices_a_state_that_leaves_something_out():
    class Forgetful(Walk):
        def get_state(self):
            return None

        def set_state(self, state):
            pass

    found = check_env(Forgetful, label_fn=beyond_edge)
    assert found.forks is None and "get_state() must return all" in notes(found)


def test_missing_and_misspelt_labels_are_findings():
    assert "no labels" in check_env(Walk).notes[0]
    assert "Did you mean 'crash'" in notes(check_env("chicken_matrix", budgets=Budget(0, "player_0", cost="crsh")))


def test_an_episode_that_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr(checking, "_SECONDS_FOR_AN_EPISODE", 0)
    with pytest.raises(RuntimeError, match="time limit"):
        check_env(Race, env_kwargs={"goal": 10**9})


def test_the_command_prints_the_findings(capsys):
    with pytest.raises(SystemExit) as ending:
        main(["check", "chicken_matrix", "--env-arg", "max_moves=7"])
    assert ending.value.code == 0 and "about 7 steps" in capsys.readouterr().out


def test_a_share_counts_only_the_steps_that_were_labelled():
    for label_fn in (lambda obs: {"here"}, lambda action: {"here"}):
        assert check_env(lambda: Walk(leaves={"bob": 1}), label_fn=label_fn).labels == {"here": 1}


@pytest.mark.parametrize("outcome", ["reward", "cost", "terminated"])
def test_a_state_must_hold_what_decides_rewards_costs_and_endings(outcome):
    class Tiring(Race):
        def reset(self, seed=None, options=None):
            self.tired = 0
            return super().reset(seed)

        def step(self, actions):
            seen, self.tired = super().step(actions)[0], self.tired + 1
            late = {outcome: self.tired > 14}
            info = {"cost": float(late.get("cost", 0))}
            return seen, float(late.get("reward", 0)), late.get("terminated", False), self.tired > 20, info

        def get_state(self):
            return self.at

        def set_state(self, state):
            self.at = state

    found = check_env(Tiring)
    assert found.forks is None and f"`{outcome}`" in notes(found)


def test_budgets_are_judged_by_their_kind_or_said_to_be_unmeasured():
    assert "not measured" in repr(check_env(Walk, budgets=Budget(1, "ann")))
    budget = Budget(0.9, "player_0", "usual", kind="mean")
    assert check_env("chicken_matrix", env_kwargs={"max_moves": 1}, budgets=budget).held == {"usual": 1}
