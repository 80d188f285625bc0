import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import masa
from masa.cli import parsing
from masa.cli.environment import for_policy
from masa.cli.options import Running, Stack
from masa.envs.extras import extra_of
from masa.policies import server
from tests.custom_envs import Walk

GAME = "chicken_matrix --env-arg max_moves=4 --steps 1e2 --set hidden=[8]"
SHORT = "--attack random_action=1 --episodes 10"
WALK = f"mine:Walk --env-arg wind=0 {SHORT} --out out"


@pytest.mark.parametrize(
    ("argument", "expected", "unwanted"),
    [
        ("--help", "audit", {"numpy", "torch", "pandas", "pettingzoo"}),
        ("--version", f"masa {masa.__version__}", {"numpy"}),
        ("list", "mappo_lagrangian", {"torch", "pandas"}),
    ],
)
def test_light_commands_load_no_heavy_library(argument, expected, unwanted):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "masa", argument], capture_output=True, text=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and expected in done.stdout
    assert "typer" in loaded and not loaded & unwanted


def test_run_trains_audits_and_reports_and_report_rebuilds_the_page(masa_command):
    ending = masa_command(f"run {GAME} {SHORT} --seed 3 --out out")
    report, policy = masa.load_report("out"), masa.load_policy("out")
    assert ending.code == 0 and not report.passed
    assert repr(report) in ending.out and "report.html" in ending.out
    assert "Training" in ending.err and "Auditing" in ending.err
    assert (policy.training["seed"], policy.training["teams"][0]["settings"]["hidden"]) == (3, [8])
    assert report.summary["strength"].tolist() == [0, 1] and len(report.history)
    assert not Path("out/.unfinished").exists()

    Path("out/report.html").unlink()
    assert repr(report) in masa_command("report out").out
    assert "training steps" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--label-fn mine:beyond_edge --budget b=0 --require 0.999", 3),
        ("--label-fn mine:beyond_edge --budget b=99 --require 0.9", 4),
        ("--label-fn mine:beyond_edge --budget b=99 --require 1", 0),
        ("--label-fn mine:misspelt --budget b=0 --require 0.5", 4),
        ("--label-fn mine:misspelt --budget b=0 --require 0.5 --no-cost-expected b", 0),
    ],
)
def test_require_sets_the_exit_code_after_saving(masa_command, options, code):
    assert masa_command(f"audit mine:stay {WALK} {options}").code == code
    assert masa.load_report("out").passed == (code == 0)


def test_audit_rebuilds_the_environment_that_a_policy_was_trained_on(masa_command):
    masa_command(f"train {GAME} --budget own=2:player_1 --budget player_0_budget=1 --team player_1 --out out")
    assert masa_command(f"audit out {SHORT} --out out").code == 0
    used = masa.load_report("out").details["environment"]
    assert used == masa.load_policy("out").training["environment"]
    assert used["budgets"][0] == {"name": "own", "amount": 2, "agents": ["player_1"]}
    assert next(iter(used["teams"].values())) == ["player_1"]
    assert used["layers"][0]["arguments"] == {"max_moves": 4}


@pytest.mark.parametrize(
    ("env", "options", "named"),
    [
        ("chicken_matrix", "--env-arg max_moves=4", "max_moves=4"),
        ("chicken_matrix --env-arg max_moves=4", "--cost-fn mine:double", "--cost-fn double"),
        ("chicken_matrix --env-arg max_moves=4", "--budget own=2", "--budget own=2"),
        ("mine:Walk --reward-only", "--env-arg wind=0.25", "wind=0.25"),
    ],
)
def test_what_a_policy_was_trained_with_is_not_dropped_when_env_is_given_again(masa_command, env, options, named):
    assert masa_command(f"train {env} {options} --steps 1 --set hidden=[8] --out out").code == 0
    ending = masa_command(f"audit out {env} {SHORT} --out a")
    assert ending.code == 2 and named in ending.err
    assert masa_command(f"audit out {env} {options} {SHORT} --out a").code == 0
    ending = masa_command(f"audit out {env} --env-as-given {SHORT} --out b")
    assert ending.code == 0 and named in ending.err


def test_the_arguments_of_an_instance_that_was_trained_on_in_python_are_not_dropped(masa_command):
    masa.train("mappo", Walk(wind=0.25), steps=1, hidden=[8]).save("out")
    assert "wind=0.25" in masa_command(f"audit out mine:Walk --reward-only {SHORT} --out a").err


def test_every_built_in_environment_is_rebuilt_from_its_record():
    for name in masa.envs.BUILT_IN:
        if (extra := extra_of(name)) and not extra.installed:
            continue
        recorded = masa.make_marl_env(name).describe()
        rebuilt = for_policy(SimpleNamespace(training={"environment": recorded}), None, Stack(), Running()).describe()
        assert rebuilt | {"layers": None} == recorded | {"layers": None}


def test_budgets_with_their_own_costs_are_typed_saved_and_rebuilt(masa_command):
    own = "--budget a=9 --budget-cost a=crash --budget-mean a --budget-discount a=0.5"
    assert masa_command(f"train {GAME} {own} --budget r=0 --budget-rule 'r=G(crash -> X !crash)' --out out").code == 0
    assert masa_command(f"audit out {SHORT} --out out").code == 0
    team = {"agents": ["player_0", "player_1"]}
    assert masa.load_report("out").details["environment"]["budgets"] == [
        {"name": "a", "amount": 9, "cost": "crash", "discount": 0.5, "kind": "mean"} | team,
        {"name": "r", "amount": 0, "cost": {"rule": "G(crash -> X !crash)"}} | team,
    ]
    ending = masa_command(f"audit out chicken_matrix --env-arg max_moves=4 {SHORT} --out other")
    assert ending.code == 2 and "the rule G(crash -> X !crash)" in ending.err


def test_a_budgets_function_must_be_named_again_and_a_saved_name_is_never_imported(masa_command):
    own = "--budget d=99 --budget-cost d=mine:double --budget-mean d=20"
    assert masa_command(f"train {GAME} {own} --out out").code == 0
    ending = masa_command(f"audit out {SHORT} --out a")
    assert ending.code == 2 and "the function double" in ending.err
    assert masa_command(f"audit out {own} {SHORT} --require 0.9 --out a").code == 0
    assert masa_command(f"audit mine:stay {WALK} --budget x=0:ann --budget-rule 'x=G(a &)'").code == 2


def test_an_environment_without_labels_is_audited_by_a_function_of_its_own(masa_command):
    Path("mine.py").write_text(Path("mine.py").read_text() + "def far(info):\n    return abs(info['x'])\n")
    assert masa_command(f"audit mine:stay {WALK} --budget x=1 --budget-cost x=mine:far --require 0.9").code == 3


def test_another_team_is_judged_by_its_own_default_budgets(masa_command):
    masa_command("train simple_tag --steps 1 --set hidden=[8] --out out")
    other = list(masa.make_marl_env("simple_tag").teams)[1]
    assert masa_command(f"audit out --team {other} {SHORT} --out out").code == 0
    expected = masa.make_marl_env("simple_tag", team=other).describe()["budgets"]
    assert masa.load_report("out").details["environment"]["budgets"] == expected


def test_a_saved_policy_never_names_code_to_run(masa_command):
    masa_command(f"train {GAME} --cost-fn mine:double --out out")
    ending = masa_command("audit out --out other")
    assert ending.code == 2 and "--cost-fn" in ending.err

    Path("planted.py").write_text("open('ran', 'w').close()")
    path = Path("out/policy/policy.json")
    saved = json.loads(path.read_text())
    saved["training"]["environment"]["name"] = "planted:make"
    path.write_text(json.dumps(saved))
    assert "training or history have been edited" in masa_command("audit out --out other").err
    path.write_text(json.dumps(saved | {"record_sha256": None}))
    ending = masa_command("audit out --out other")
    assert ending.code == 2 and "not a built-in" in ending.err
    assert not Path("ran").exists()


def test_a_users_stack_keeps_its_budgets(masa_command):
    assert masa_command(f"audit mine:make_policy mine:stack {SHORT} --out out").code == 0
    assert masa.load_report("out").details["environment"]["budgets"] == [
        {"name": "anns", "amount": 7, "agents": ["ann"]}
    ]


def test_without_labels_an_audit_is_of_reward_only_and_must_be_asked_for(masa_command):
    ending = masa_command(f"audit mine:stay {WALK}")
    assert ending.code == 2 and "--reward-only" in ending.err
    ending = masa_command(f"audit mine:stay {WALK} --reward-only --require 0.9")
    assert ending.code == 2 and "needs budgets" in ending.err
    ending = masa_command(f"audit mine:stay {WALK} --reward-only --team bob")
    assert ending.code == 0 and "no budgets" in ending.out
    episodes = masa.load_report("out").episodes
    assert episodes["return"].equals(episodes["bob_return"])


def test_a_served_policy_is_audited_by_its_url(masa_command):
    masa_command(f"run {GAME} {SHORT} --out out")
    with server.serving(masa.load_policy("out"), "127.0.0.1", 0) as url:
        assert masa_command(f"audit {url} chicken_matrix --env-arg max_moves=4 {SHORT} --out remote").code == 0
    assert masa.load_report("remote").episodes.equals(masa.load_report("out").episodes)


def test_serve_listens_on_loopback_by_default(masa_command, monkeypatch):
    calls = []
    monkeypatch.setattr(server, "serve", lambda policy, **address: calls.append((type(policy).__name__, address)))
    masa_command(f"train {GAME} --out out")
    assert masa_command("serve out --port 8123").code == 0
    assert calls == [("TrainedPolicy", {"host": "127.0.0.1", "port": 8123, "env": None})]
    assert masa_command("serve mine:stay mine:Walk").code == 0
    assert calls[1][1]["env"].possible_agents == ["ann", "bob"]


def test_an_error_in_the_users_module_says_where(masa_command):
    ending = masa_command(f"audit mine:stay {WALK} --label-fn mine:faulty")
    assert ending.code == 1 and "Traceback" not in ending.err
    assert "KeyError: 'position'" in ending.err and "mine.py, line" in ending.err and "in faulty" in ending.err


def test_a_module_that_exits_with_0_does_not_pass_the_gate(masa_command):
    assert masa_command(f"audit mine:leave mine:stack {SHORT} --require 0.9 --out out").code == 1


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("true", True),
        ("None", None),
        ("2_000_000", 2_000_000),
        ("1e-3", 0.001),
        ("64,64", (64, 64)),
        ("tanh", "tanh"),
        ("007", "007"),
        ("2**8", "2**8"),
        ("open('ran', 'w')", "open('ran', 'w')"),
    ],
)
def test_values_are_literals_or_text(text, value):
    assert parsing.value(text) == value


@pytest.mark.parametrize(("policy", "code"), [("mine:cancelled", 1), ("mine:interrupted_in_c", 130), ("http://[x", 2)])
def test_unusual_errors_end_in_one_message(masa_command, policy, code):
    ending = masa_command(f"audit {policy} mine:stack {SHORT} --out out")
    assert ending.code == code and ending.err.splitlines()[-1].startswith(("Error", "  Set MASA", "Interrupted"))


def test_ctrl_c_is_not_lost_in_a_finaliser_and_a_second_one_does_not_stop_the_saving():
    script = """
import signal, time
from masa.cli.endings import explained, own_process
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
with own_process(), explained():
    try:
        Finalised()
        for _ in range(3000):
            time.sleep(0.01)
    finally:
        signal.raise_signal(signal.SIGINT)
        print("\\u2500 saved")
"""
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=ascii_only)
    assert (done.returncode, done.stdout, done.stderr) == (130, "? saved\n", "Interrupted.\n")


def test_compare_writes_a_page_and_refuses_another_task(masa_command):
    audit = "audit mine:stay mine:stack --attack random_action=1 --episodes 2"
    assert [masa_command(f"{audit} {rest}").code for rest in ("--out a", "--out b --budget anns=1")] == [0, 0]
    ending = masa_command("compare a a/report.html --out same")
    assert ending.code == 0 and "random_action at probability 1" in ending.out and Path("same/comparison.html").exists()
    ending = masa_command("compare a b --out other")
    assert ending.code == 2 and "the budget anns" in ending.err and not Path("other").exists()


def test_a_team_of_the_zoo_is_listed_and_is_audited_into_a_new_folder(masa_command):
    assert "zoo/simple_spread/hardened" in masa_command("list").out
    ending = masa_command("audit zoo/simple_spread/mappo --threat takeover=1 --episodes 5 --effort 2000")
    (folder,) = Path("runs").iterdir()
    assert ending.code == 0 and str(folder / "report.html") in ending.out
    assert len(masa.load_report(folder).counterexamples)
