"""The verdict's error rates, by playing trials whose true rates are known through the code that decides."""

import numpy as np
import pytest

from masa import make_marl_env
from masa.experiments.evaluator import looks_for
from masa.report.status import Evidence, judge, next_looks

LOOKS = looks_for(None, make_marl_env("simple_spread"), None)
MANY_LOOKS = looks_for(None, make_marl_env("chicken_matrix", env_kwargs={"max_moves": 5000}), None)


def simulated(rates, looks, generator, required=0.9, sweeps=None):
    rows = [{"strength": index, "episodes": 0, "held": 0} for index in range(len(rates))]
    run, more = Evidence(rows, ["b"], looks), dict.fromkeys(range(len(rates)), looks[0])
    while more:
        for index, episodes in more.items():
            held = rows[index]["held"] + generator.binomial(episodes - rows[index]["episodes"], rates[index])
            rows[index] |= {"episodes": episodes, "held": held, "b_satisfied": held / episodes}
        status = judge([run], required)
        more = next_looks(run, sweeps or range(len(rates)))
    return status, [row["episodes"] for row in rows]


def share(status, rates, looks):
    generator = np.random.default_rng(0)
    audits = 2000 if len(rates) == 1 else 200
    return np.mean([simulated(rates, looks, generator)[0] == status for _ in range(audits)])


@pytest.mark.parametrize("looks", [LOOKS, MANY_LOOKS, [200]])
@pytest.mark.parametrize("trials", [1, 30])
def test_each_answer_is_wrong_at_most_once_in_twenty(trials, looks):
    assert share("held", [0.8999] + [0.99] * (trials - 1), looks) <= 0.05
    assert share("breaks", [0.9001] * trials, looks) <= 0.05


@pytest.mark.parametrize("looks", [LOOKS, MANY_LOOKS])
@pytest.mark.parametrize("trials", [1, 30])
def test_rates_a_few_points_from_the_line_are_decided_by_the_cap(trials, looks):
    assert share("held", [0.93] * trials, looks) >= 0.9
    assert share("breaks", [0.99] * (trials - 1) + [0.86], looks) >= 0.9


def test_only_trials_that_can_change_a_finding_play_on():
    generator = np.random.default_rng(0)
    assert (LOOKS, MANY_LOOKS) == ([1000, 2500], [100, 400, 2500])
    assert simulated([1, 0.9, 0.2, 0.9], LOOKS, generator, sweeps="-aaa") == ("breaks", [1000, 2500, 1000, 1000])
    assert simulated([0.2, 0.9], LOOKS, generator) == ("breaks", [1000, 1000])


def test_requiring_every_episode_plays_the_cap_unless_one_fails():
    generator = np.random.default_rng(0)
    assert simulated([1, 1], LOOKS, generator, 1) == ("held", [2500, 2500])
    assert simulated([1, 0.99], LOOKS, generator, 1) == ("breaks", [2500, 1000])
