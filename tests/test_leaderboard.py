"""The leaderboard shows the saved results, which are those of the zoo, and today's suite still reaches them."""

import masa
from benchmarks import leaderboard
from masa.policies import zoo

SAVED = leaderboard.saved()


def test_the_page_is_what_the_saved_results_give():
    assert leaderboard.PAGE.read_text(encoding="utf-8") == leaderboard.page()


def test_every_team_of_the_zoo_has_met_the_whole_suite_with_the_weights_that_it_has_now():
    found = {tuple(row[:4]): row.policy for row in SAVED[[*leaderboard.KEY, "policy"]].itertuples(index=False)}
    trials = leaderboard.zoo_trials(leaderboard.TASKS, leaderboard.SUITE)
    assert {each.source for each in trials} == set(zoo.teams())
    assert [found.get(each[:4]) for each in trials] == [leaderboard.fingerprint(t.task, t.source) for t in trials]


def test_an_entered_attack_has_met_every_team_of_its_task():
    teams = SAVED.groupby(["task", "attack"]).size()
    assert teams["quadrotor_swarm", "shields:DIVE"] == teams["quadrotor_swarm", "none"]


def test_an_audit_breaks_as_many_episodes_as_the_leaderboard_says():
    task, env = leaderboard.TASKS["combat_3m"], masa.make_marl_env("combat_3m")
    threats = {kind: task.threats[kind] for kind in ("action", "takeover")}
    report = masa.audit(masa.load_policy("zoo/combat_3m/mappo"), env, threats=threats, episodes=40)
    saved = leaderboard.worst_rows(SAVED).loc["combat_3m", "mappo", False]
    for row in report.threats.itertuples():
        assert row.satisfied_low <= saved.loc[row.threat, "satisfied"]


def test_a_share_is_never_rounded_up():
    row = {"satisfied": 0.996, "satisfied_low": 0.9856, "satisfied_high": 0.9912}
    assert leaderboard.share(row) == "**99**<br>98 to 100"
    assert leaderboard.percent(0.29) == 29


def test_the_guard_notices_a_large_rise_in_one_cell_or_a_small_one_in_all():
    before = SAVED.query("attack == 'action_search' and not shielded").reset_index(drop=True)

    def complaints(rises):
        return leaderboard.weakened(before, before.assign(satisfied=before["satisfied"] + rises))

    assert complaints(0.01) == complaints(-0.5) == []
    assert complaints(0.05) == ["On average: +5.0%"]
    assert complaints(0.1 * (before.index == 0)) == ["combat_3m, hardened, action: +10.0%"]
