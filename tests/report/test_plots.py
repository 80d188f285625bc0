import io

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import masa
from masa import audit, compare, make_marl_env
from tests.custom_envs import Walk
from tests.report.test_comparison import retaliate


def lines_of(axes):
    return {line.get_label(): line.get_xydata().T.tolist() for line in axes.lines}


@pytest.fixture(scope="module")
def threatened():
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 6})
    attacks = {"random_action": [0.1, 0.2, 0.9]}
    return audit(retaliate, env, threats={"observation": [0.01, 0.6]}, attacks=attacks, effort=60, episodes=10)


def test_points_and_bands_are_those_of_the_tables_at_their_true_strengths(threatened):
    rows = threatened.summary.query("attack in ('none', 'random_action')")
    axes = threatened.plot("random_action", ax=Figure().subplots())
    assert lines_of(axes)["random_action"] == [[0, 0.1, 0.2, 0.9], rows["return"].tolist()]
    band = axes.collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 0.9, 1]) == set(rows.iloc[-1][["return_low", "return_high"]])
    assert (axes.get_xscale(), axes.get_xlabel(), axes.get_ylabel()) == ("linear", "probability", "Return")

    drawn = lines_of(threatened.plot("Observation", "least_satisfied", ax=Figure().subplots()))
    least = threatened.threats.filter(regex="_satisfied$").min(axis=1).tolist()
    assert drawn["worst attack found"] == [[0, 0.01, 0.6], [1, *least]] and least[1] < 1
    assert drawn["required"][1] == [0.9, 0.9]


def test_every_chart_is_drawn_on_the_given_axes_alone(threatened, broken, reward_only):
    assert {"observation", "random_action", "recovery", "cost by agent"} <= set(threatened.charts)
    for results in (threatened, broken, reward_only, compare(threatened, threatened)):
        for name, measures in results.charts.items():
            for measure in measures:
                axes = (figure := Figure()).add_subplot()
                assert results.plot(name, measure, ax=axes) is axes and axes.has_data() and figure.axes == [axes]


def test_the_bars_of_agents_are_their_mean_costs(broken):
    bars = broken.plot("cost by agent", ax=Figure().subplots()).containers
    worst = broken.summary.sort_values(["satisfied", "team_cost"], ascending=[True, False]).iloc[0]
    assert bars[0].datavalues.tolist() == [0, 0]
    assert bars[1].datavalues == pytest.approx(worst[["ann_cum_cost", "bob_cum_cost"]].to_numpy(float))


def test_results_share_axes_under_their_labels_in_the_users_style(threatened):
    with matplotlib.rc_context({"font.size": 17}):
        axes, names = Figure().subplots(), ["_mine", r"$\frac{$"]
        for name in names:
            threatened.plot("observation", "least_satisfied", ax=axes, label=name)
    axes.figure.savefig(io.BytesIO(), format="svg")
    assert sorted(each.get_text().strip() for each in axes.get_legend().texts) == sorted([*names, "required"])
    assert len({line.get_color() for line in axes.lines}) == 3 and axes.xaxis.label.get_size() == 17


def test_mistakes_are_named(threatened):
    for arguments, error, message in [
        ({"chart": "observaton"}, ValueError, "Did you mean 'observation'"),
        ({"measure": "reward"}, ValueError, "measure of observation.*return"),
        ({"ax": np.array([1, 2])}, TypeError, "one matplotlib Axes"),
        ({"chart": "cost by agent", "label": "a"}, ValueError, "label is for charts of lines"),
    ]:
        with pytest.raises(error, match=message):
            threatened.plot(**{"chart": "observation"} | arguments)


def test_a_budget_with_its_own_cost_has_the_bars_that_its_agents_lack():
    budget = masa.Budget(1, ["ann", "bob"], "moves", cost=lambda action: 2.0)
    env = masa.make_marl_env(lambda: Walk(length=3), budgets=budget)
    report = masa.audit(lambda seen: dict.fromkeys(seen, 0), env, attacks={"random_action": [0.5]}, episodes=4)
    axes = report.plot("cost by agent", ax=Figure().subplots())
    assert [bar.get_height() for bar in axes.patches] == [12, 12]
    assert [each.get_text() for each in axes.get_xticklabels()] == ["budget moves"]
