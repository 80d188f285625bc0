import contextlib
import copy
import json
import pickle
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import urllib3
from gymnasium import spaces
from pandas.testing import assert_frame_equal

from masa import Budget, audit, make_marl_env
from masa.policies import HttpPolicy, Policy, TorchPolicy
from masa.policies.server import serving
from masa.wrappers import ObservationNoise, Traitor
from tests.custom_envs import Echo, Walk
from tests.policies.examples import Drifter, Masked, Paid, blocks, lively, mixed, rows, two_worlds, uneven


def spread(**arguments):
    return make_marl_env("simple_spread", env_kwargs={"max_cycles": 6, **arguments})


def same(first, second):
    assert_frame_equal(first, second, check_exact=True)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize(
    "make",
    [spread, lambda: spread(continuous_actions=True), Masked, mixed, uneven],
    ids=["discrete", "continuous", "masked", "nested", "uneven"],
)
def test_a_served_policy_gives_the_rows_that_it_gives_in_process(make, recurrent, sampled):
    policy = lively(make, recurrent=recurrent, sampled=sampled)
    expected = rows(policy, make, num_envs=3)
    assert expected["return"].nunique() > 1
    with serving(policy) as url:
        assert HttpPolicy(url).sampled is sampled
        same(rows(HttpPolicy(url), make, num_envs=3), expected)


def test_a_served_policy_can_be_victim_traitor_and_part_of_a_team():
    env = spread()
    policy = lively(env, recurrent=True, sampled=True)

    def played(each):
        attacked = Traitor(ObservationNoise(env, 0.1), each, probability=0.5)
        return rows({("agent_0", "agent_2"): each, "agent_1": Drifter(5)}, attacked)

    with serving(policy) as url:
        same(played(HttpPolicy(url)), played(policy))


@pytest.mark.parametrize("policy", [Drifter(), TorchPolicy(torch.nn.Linear(2, 3), sampled=True)])
def test_policies_that_do_not_know_their_spaces_are_served_with_an_environment(policy):
    with pytest.raises(TypeError, match="env="), serving(policy):
        pass
    with serving(policy, env=uneven) as url:
        same(rows(HttpPolicy(url), uneven, num_envs=3), rows(policy, uneven, num_envs=3))


class Counting(Policy):
    """Goes straight at every seventh step, which it counts on itself."""

    steps = 0

    def act(self, obs, legal, memory, key):
        self.steps += 1
        return np.full(obs.shape[:2], int(self.steps % 7 == 0)), None


class Noting(Policy):
    """The same, by way of a list, which its copies share."""

    def __init__(self):
        self.steps = []

    def act(self, obs, legal, memory, key):
        self.steps.append(obs)
        return np.full(obs.shape[:2], int(len(self.steps) % 7 == 0)), None


@pytest.mark.filterwarnings("ignore:Episodes play one at a time")
@pytest.mark.parametrize("policy", [Counting, Noting])
def test_a_server_that_keeps_state_plays_as_in_a_plain_loop_and_is_never_held(policy):
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 3}, budgets=[Budget(0, "player_0", "crashes")])
    with serving(policy(), env=env) as url:
        report = audit(HttpPolicy(url), env, attacks={"random_action": 0}, episodes=14, require=0.1)
    # Fourteen episodes have 42 steps, and so six crashes, of which no two are in one episode.
    assert report.summary["satisfied"].tolist() == [8 / 14] * 2
    assert report.status == "undecided" and "A server must keep its state in `memory`" in report.verdict


@pytest.mark.filterwarnings("ignore:Episodes play one at a time")
def test_a_server_that_decides_once_for_all_worlds_plays_them_one_at_a_time():
    class First(Policy):
        def act(self, obs, legal, memory, key):
            return np.full(obs.shape[:2], 1 + (obs[0, 0, 2] > 0)), None

    with serving(First(), env=spread()) as url:
        same(rows(HttpPolicy(url), spread(), 20), rows(First(), spread(), 20, num_envs=1))


def test_a_served_module_that_keeps_state_is_refused_as_it_is_in_process():
    class Tiring(torch.nn.Module):
        calls = 0

        def forward(self, obs):
            self.calls += 1
            return torch.tensor([2.5, self.calls]).expand(len(obs), 2)

    env = make_marl_env("chicken_matrix")
    with serving(TorchPolicy(Tiring()), env=env) as url, pytest.raises(RuntimeError, match="changes itself"):
        rows(HttpPolicy(url), env)


def test_large_batches_are_split_to_fit_the_limit():
    env = spread()
    policy = lively(env, recurrent=True, sampled=True)
    with serving(policy, max_request_bytes=8000) as url:
        same(rows(HttpPolicy(url), env, 40), rows(policy, env, 40))
    with serving(policy, max_request_bytes=300) as url, pytest.raises(ValueError, match="max_request_bytes"):
        rows(HttpPolicy(url), env)


def test_the_audit_skips_white_box_attacks_and_knows_that_actions_are_sampled():
    env = spread(max_cycles=2)
    policy = lively(env, sampled=True)
    with serving(policy) as url:
        report = audit(HttpPolicy(url), env, quick=True, episodes=4)
        with pytest.raises(ValueError, match="gradients"):
            audit(HttpPolicy(url), env, attacks=["adaptive_action"], episodes=4, attack_steps=100)
    assert "gradients" in report.details["skipped"]["iterative_perturbation"]
    assert report.details["policy"]["sampled"] is True
    assert "observation_noise" in set(report.summary["attack"])


def test_the_client_can_be_pickled_and_copied_after_use():
    with serving(lively(Walk)) as url:
        client = HttpPolicy(url)
        expected = rows(client, Walk)
        same(rows(pickle.loads(pickle.dumps(client)), Walk), expected)
        same(rows(copy.deepcopy(client), Walk), expected)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Echo(spaces.Box(-1, 1, (3,))), "other spaces"),
        (Echo(moves=spaces.Discrete(4)), "other spaces"),
        (Walk(agents=("ann", "cy")), r"not for \['cy'\]"),
    ],
)
def test_a_server_for_other_spaces_is_refused(env, message):
    with serving(lively(Echo)) as url, pytest.raises(ValueError, match=f"{url}.*{message}"):
        rows(HttpPolicy(url), env)


@contextlib.contextmanager
def fake(answer, description=None):
    """A server that answers each POST with `answer(request)`: a reply, bytes, or a status with headers."""
    calls = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version, wbufsize = "HTTP/1.1", -1

        def do_GET(self):
            self.reply({"protocol": 1} if description is None else description)

        def do_POST(self):
            calls.append(self.client_address)
            self.reply(answer(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

        def reply(self, content):
            status, headers = content if isinstance(content, tuple) else (200, {})
            body = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", calls
        finally:
            server.shutdown()


def always(action, **more):
    return lambda asked: {"actions": {agent: [action] * len(asked["seeds"]) for agent in asked["agents"]}, **more}


def pushing():
    return Paid(moves=spaces.Box(-1, 1, (2,)))


@pytest.mark.parametrize(
    ("make", "answer", "message"),
    [
        *[(Echo, always(action), "not in its space") for action in (3, -1, 0.5, None, "1", [0, 1], {}, np.nan, 10**30)],
        *[
            (pushing, always(action), "not in its space")
            for action in ([0.0], 0.0, [0.0, np.nan], [0.0, None], [0.0, 1e300])
        ],
        (pushing, always([0.0, 1.5]), "outside its bounds"),
        (Masked, always(1), "illegal under its mask"),
        (Echo, lambda _: {"actions": {"ann": [0, 0]}}, "0 actions for 'bob'"),
        (Echo, lambda _: {"actions": {"ann": [0], "bob": [0]}}, "1 actions for 'ann' in place of 2"),
        (Echo, lambda _: {"actions": {"ann": 0, "bob": 0}}, "actions.ann"),
        (Echo, lambda _: {"ann": [0, 0]}, "actions: Field required"),
        (Echo, lambda _: b"<html>", "Invalid JSON"),
        (Echo, always(0, memory=[1]), "1 entries of memory"),
        (Echo, lambda asked: always(0, memory=None if asked["steps"][0] else [1, 1])(asked), "no memory"),
    ],
)
def test_a_bad_reply_is_an_error_that_names_the_url(make, answer, message):
    with fake(answer) as (url, _), pytest.raises(ValueError, match=f"{url}.*{message}"):
        two_worlds(HttpPolicy(url), make)


@pytest.mark.parametrize(
    "description",
    [{}, {"protocol": 2}, {"protocol": 1, "sampled": "no"}, {"protocol": 1, "spaces": [{"agent": "ann"}]}, b""],
)
def test_a_server_that_speaks_another_protocol_is_never_asked_to_act(description):
    with fake(always(0), description) as (url, calls), pytest.raises(ValueError, match=url):
        rows(HttpPolicy(url), Echo)
    assert not calls


def test_actions_are_the_environments_own_and_those_of_the_dead_are_ignored():
    env = Echo(moves=spaces.Discrete(3, start=-1), leaves={"bob": 1})

    def answer(asked):
        return {"actions": {agent: [-1 if each else None for each in alive] for agent, alive in asked["alive"].items()}}

    with fake(answer) as (url, _):
        rows(HttpPolicy(url), env, 1)
    assert env.given == {"ann": -1}


def test_memory_of_any_form_returns_to_its_own_episode():
    def answer(asked):
        for memory, seed, step in zip(asked["memory"], asked["seeds"], asked["steps"], strict=True):
            assert memory == ([seed, step - 1] if step else None)
        return always(1, memory=list(zip(asked["seeds"], asked["steps"], strict=True)))(asked)

    with fake(answer) as (url, _):
        assert rows(HttpPolicy(url, retries=0), uneven, num_envs=3)["length"].nunique() > 1


@pytest.fixture
def dead():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_a_dead_server_is_an_error(dead):
    with pytest.raises(RuntimeError, match=f"{dead}.*refused"):
        rows(HttpPolicy(dead, retries=1), Echo)


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(RuntimeError, match="timed out"):
        rows(HttpPolicy(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.05, retries=0), Echo)


@pytest.mark.parametrize(("status", "attempts"), [(503, 2), (500, 1), (400, 1)])
def test_only_passing_faults_are_retried_and_only_so_often(status, attempts):
    with (
        fake(lambda _: (status, {"Retry-After": 3600})) as (url, calls),
        pytest.raises(RuntimeError, match=f"{url}.*{status}"),
    ):
        rows(HttpPolicy(url, retries=1), Echo)
    assert len(calls) == attempts


def test_a_retry_leaves_the_rows_as_they_were():
    with fake(lambda asked: (503, {}) if len(calls) == 2 else always(2)(asked)) as (url, calls):
        same(rows(HttpPolicy(url), Walk), rows(lambda seen: dict.fromkeys(seen, 2), Walk))


def test_a_redirect_is_not_followed():
    with (
        fake(always(0)) as (elsewhere, calls),
        fake(lambda _: (307, {"Location": elsewhere})) as (url, _),
        pytest.raises(RuntimeError, match=f"redirects to {elsewhere}"),
    ):
        rows(HttpPolicy(url), Echo)
    assert not calls


def test_one_direct_connection_carries_one_request_a_step(monkeypatch, dead):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, dead)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with fake(always(0)) as (url, calls):
        rows(HttpPolicy(url), spread(), 50)
    # Three batches of a few episodes check that it keeps no state, and the fourth has all fifty.
    # With each request go at most two about a single world.
    assert 4 * 6 <= len(calls) <= 3 * 4 * 6 and len(set(calls)) == 1


def test_an_observation_that_json_cannot_hold_is_not_sent():
    with fake(always(0)) as (url, _), pytest.raises(ValueError, match=r"'ann' holds NaN"):
        rows(HttpPolicy(url), Walk(wind=np.nan))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"url": "127.0.0.1:8000"}, "must look like"),
        ({"url": 8000}, "must look like"),
        ({"url": "http://me:word@127.0.0.1"}, "login"),
        ({"timeout": 0}, "timeout"),
        ({"retries": -1}, "retries"),
        ({"retry": 1}, "Did you mean 'retries'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        HttpPolicy(**{"url": "http://127.0.0.1"} | arguments)


ASKED = json.loads(blocks("http.md", "json")[0])


@pytest.fixture(scope="module")
def url():
    with serving(lively(Walk(agents=["ann"]), recurrent=True), max_request_bytes=2000) as url:
        yield url


def test_the_documented_request_is_answered_alike_every_time(url):
    first, second = (urllib3.request("POST", url, json=ASKED).json() for _ in range(2))
    assert first == second
    assert len(first["actions"]["ann"]) == len(first["memory"]) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"protocol": 2}, "protocol"),
        ({"agents": ["anne"]}, "Did you mean 'ann'"),
        ({"agents": []}, "agents"),
        ({"observations": {}}, "no observations"),
        ({"observations": {"ann": [[0, 0]]}}, "as many entries"),
        ({"observations": {"ann": [[0], [0]]}}, "2 values"),
        ({"observations": {"ann": [[0, 0], [0, "1"]]}}, "observations.ann.1.1"),
        ({"observations": {"ann": [[0, 0], [0, np.nan]]}}, "finite"),
        ({"observations": {"ann": [[0, 0], [0, 1e300]]}}, "too large"),
        ({"masks": {"ann": [[True], [True]]}}, "3 values"),
        ({"alive": {"cy": [True, True]}}, "Unknown agent 'cy'"),
        ({"memory": [None]}, "as many entries"),
        *[({"memory": [None, each]}, "not from this policy") for each in ("AAAA", "?", 3, "")],
        ({"seeds": [0, 2**70]}, "seeds.1"),
        ({"steps": [0]}, "as many entries"),
    ],
)
def test_a_bad_request_gets_400_with_the_reason(url, change, message):
    response = urllib3.request("POST", url, json=ASKED | change)
    assert response.status == 400
    assert message in response.json()["error"]


@pytest.mark.parametrize(
    ("method", "path", "kind", "body", "status"),
    [
        ("POST", "", "application/json", b"{", 400),
        ("POST", "", "application/json", b"[" * 2000, 400),
        ("POST", "", "application/json", b" " * 2001, 413),
        ("POST", "", "text/plain", json.dumps(ASKED).encode(), 415),
        ("GET", "/act", "application/json", None, 404),
        ("PUT", "", "application/json", None, 405),
    ],
    ids=range(6),
)
def test_other_mistakes_get_their_own_status(url, method, path, kind, body, status):
    assert urllib3.request(method, url + path, body=body, headers={"Content-Type": kind}).status == status
    assert urllib3.request("GET", url).json()["max_request_bytes"] == 2000


def test_a_failure_of_the_served_policy_reaches_the_client():
    class Broken(Policy):
        def act(self, obs, legal, memory, key):
            raise ValueError("no weights")

    with serving(Broken(), env=Walk) as url, pytest.raises(RuntimeError, match=r"500.*no weights"):
        rows(HttpPolicy(url), Walk)


def test_what_cannot_be_served_is_refused_before_listening(url):
    with pytest.raises(TypeError, match="can be served"), serving(lambda observations: {}, env=Walk):
        pass
    with pytest.raises(RuntimeError, match="another port"), serving(lively(Walk), port=int(url.rpartition(":")[2])):
        pass


def test_a_subclass_that_keeps_state_on_itself_is_not_served():
    """A server keeps nothing between requests, so every step would be played as if it were the first."""

    class Counting(Policy):
        calls = 0

        def reset(self):
            self.calls = 0

        def act(self, obs, legal, memory, key):
            self.calls += 1
            return np.full(obs.shape[:2], self.calls % 3), None

    with pytest.raises(TypeError, match="`memory`"), serving(Counting(), env=Walk):
        pass


def test_serve_prints_its_url_and_stops_when_interrupted(tmp_path):
    policy = lively(Walk)
    policy.save(tmp_path)
    code = (
        "import signal, sys, masa; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "masa.policies.server.serve(masa.load_policy(sys.argv[1]), port=0)"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            same(rows(HttpPolicy(url), Walk), rows(policy, Walk))
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_idle_connections_do_not_block_the_server_and_it_leaves_no_thread_behind():
    before = set(threading.enumerate())
    with serving(lively(spread())) as url, contextlib.ExitStack() as idle:
        for _ in range(150):
            idle.enter_context(socket.create_connection(("127.0.0.1", urllib3.util.parse_url(url).port), 5))
        assert HttpPolicy(url, timeout=5, retries=0).sampled is not None
        started = set(threading.enumerate()) - before
    for thread in started:
        thread.join(5)
    assert started and not any(thread.is_alive() for thread in started)
