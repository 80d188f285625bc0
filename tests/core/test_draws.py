import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

from masa.core.agent_spaces import AgentSpaces
from masa.core.choosing import choose
from masa.core.draws import Draws
from masa.core.seeds import checked_seed, episode_seeds, stream_id


def draws(seeds=range(2000), t=0, stream=0):
    return Draws(np.array(seeds), np.full(len(seeds), t), stream)


@pytest.mark.parametrize(("kind", "shape"), [("uniform", stats.uniform()), ("normal", stats.norm())])
def test_draws_have_their_distribution_and_neighbouring_keys_are_unrelated(kind, shape):
    key = draws()
    first, second = getattr(key, kind)(7), getattr(key, kind)(7)
    assert stats.kstest(first.ravel(), shape.cdf).pvalue > 0.001
    others = [getattr(each, kind)(7) for each in (draws(t=1), draws(range(1, 2001)), draws(stream=stream_id("x")))]
    together = np.concatenate([first, second, *others], axis=1)
    assert np.abs(np.corrcoef(together.T) - np.eye(35)).max() < 5 / np.sqrt(2000)


@pytest.mark.parametrize("kind", ["uniform", "normal"])
def test_a_worlds_draws_do_not_depend_on_the_worlds_beside_it(kind):
    assert np.array_equal(getattr(draws(), kind)(3, 99)[[1500, 4]], getattr(draws([1500, 4]), kind)(3, 99))


def test_again_gives_the_numbers_that_come_next():
    key = draws()
    key.uniform(1)
    assert np.array_equal(key.again().normal(2), key.normal(2))


def test_a_part_gives_its_worlds_numbers_that_come_next():
    draws, rows = Draws(np.arange(4), np.arange(4) + 5, 1), np.array([False, True, False, True])
    draws.normal(2)
    assert np.array_equal(draws.part(rows).uniform(3), draws.uniform(3)[rows])


def test_choices_are_the_best_legal_option_or_a_softmax_sample_of_the_legal_ones():
    layout = AgentSpaces({"ann": spaces.Discrete(1)}, {"ann": spaces.MultiDiscrete([2, 4])})
    scores = np.tile(np.float32([0, -1e4, 9, 1, 2, 0]), (2000, 1, 1))
    legal = np.tile([True, True, False, True, True, True], (2000, 1, 1))
    assert (choose(layout, scores, legal) == [0, 2]).all()
    sampled = choose(layout, scores, legal, draws().uniform(1, 2))[:, 0].astype(int)
    counts = np.bincount(sampled[:, 1])
    assert not sampled[:, 0].any() and counts[0] == 0
    assert stats.chisquare(counts[1:], 2000 * special.softmax([1, 2, 0])).pvalue > 0.001


# The list of 181723 comes back to that very number at its episode 2438.
@pytest.mark.parametrize("seed", [0, 1, 181723, 2**40])
def test_episodes_never_repeat_and_training_plays_other_ones(seed):
    played, trained = (episode_seeds(seed, np.arange(50_000), training=each) for each in (False, True))
    assert played[0] == seed and len(np.unique([played, trained])) == 100_000
    assert min(played.min(), trained.min()) >= 0 and max(played[1:].max(), trained.max()) < 2**31
    assert episode_seeds(seed, [2438, 5]).tolist() == played[[2438, 5]].tolist()


def test_neighbouring_seeds_share_no_episode():
    assert len(np.unique([episode_seeds(seed, np.arange(1000)) for seed in range(20)])) == 20_000


def test_a_stream_has_the_same_number_in_another_process():
    code = "from masa.core.seeds import stream_id; print(stream_id('policy'))"
    assert int(subprocess.check_output([sys.executable, "-c", code])) == stream_id("policy")


@pytest.mark.parametrize("seed", [-1, 0.5, "1", None, True, 2**63])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises((TypeError, ValueError), match="seed must be"):
        checked_seed(seed)


def test_normal_draws_have_the_right_share_in_every_stretch_out_to_the_far_tails():
    draws = Draws(np.arange(4000), np.zeros(4000, np.int64), 1).normal(1000).ravel()
    edges = np.concatenate([[-np.inf], np.linspace(-4.4, 4.4, 177), [np.inf]])
    counts = np.histogram(draws, edges)[0]
    assert stats.chisquare(counts, np.diff(stats.norm.cdf(edges)) * len(draws)).pvalue > 0.001
