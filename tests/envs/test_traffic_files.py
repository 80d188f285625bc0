"""Users' own networks and routes."""

import contextlib
import gzip
import re
import select
import socket
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from masa import make_marl_env, train
from masa.envs.traffic import TrafficGrid, documents
from masa.wrappers import EnvironmentShift

BIN = Path(pytest.importorskip("sumo").SUMO_HOME, "bin")

# W - V - A - B - E from west to east. A is a merge of single lanes, and B a wider crossroads.
PLACES = {"W": (-100, 0), "V": (-30, 0), "A": (0, 0), "N": (0, 100), "B": (150, 0), "E": (250, 0), "S": (150, -100)}
PLACES |= {"M": (150, 100)}
LANES = {"WV": 1, "VA": 1, "NA": 1, "AB": 1, "BE": 2, "EB": 2, "SB": 1, "BS": 1, "MB": 1, "BM": 1}
ONE_CAR = '<vehicle id="car" depart="0"><route edges="VA AB BE"/></vehicle>'
STREAM = '<flow id="f" begin="0" end="3600" period="4" from="WV" to="BE"/>'


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    nodes = "".join(f'<node id="{name}" x="{x}" y="{y}"/>' for name, (x, y) in PLACES.items())
    edges = "".join(f'<edge id="{e}" from="{e[0]}" to="{e[1]}" numLanes="{n}"/>' for e, n in LANES.items())
    (folder / "n").write_text(f"<nodes>{nodes}</nodes>")
    (folder / "e").write_text(f"<edges>{edges}</edges>")
    options = ["-n", "n", "-e", "e", "-o", "net", "--tls.set=A,B", "--tls.default-type=actuated", "--no-turnarounds"]
    subprocess.run([BIN / "netconvert", *options, "--xml-validation=never"], cwd=folder, check=True)
    return (folder / "net").read_text()


@pytest.fixture
def files(tmp_path, network):
    def write(routes=ONE_CAR, change=lambda text: text):
        (tmp_path / "a.net.xml").write_text(change(network))
        (tmp_path / "a.rou.xml").write_text(f"<routes>{routes}</routes>")
        return {"network": tmp_path / "a.net.xml", "routes": str(tmp_path / "a.rou.xml")}

    return write


def made(arguments, **more):
    return contextlib.closing(make_marl_env("traffic_grid", env_kwargs=arguments | more))


def phase_at_a(network, road):
    """A's action that gives green to `road`."""
    root = ElementTree.fromstring(network)
    link = int(root.find(f"connection[@from='{road}'][@tl='A']").get("linkIndex"))
    greens = [p.get("state") for p in root.find("tlLogic[@id='A']").iter("phase") if "y" not in p.get("state")]
    return [state[link] in "Gg" for state in greens].index(True)


def hold(env, phase):
    steps = [env.reset_worlds([0])]
    while steps[-1].running[0]:
        steps.append(env.step_worlds([[phase, 0]]))
    return steps


def labels_at(steps, a):
    return [step.label_table.sets[step.labels[0, a]] for step in steps]


def test_junctions_that_differ_have_their_own_spaces_and_can_be_trained(files):
    with made(files(STREAM), max_cycles=10) as env:
        assert env.possible_agents == ["A", "B"] and env.action_space("A").n == 2 < env.action_space("B").n
        observations, infos = env.reset(seed=0)
        assert observations["A"].shape == (2 + 3 * 2 + 3,) and len(infos["A"]["action_mask"]) == 2
        assert observations["B"].shape == (env.action_space("B").n + 3 * 5 + 3,)
        assert train("mappo", env, steps=100, num_envs=1).training["steps"] >= 100


def test_a_jam_is_counted_in_full_though_most_of_it_cannot_enter_and_its_type_asks_to_teleport(files, network):
    routes = '<vType id="t" timeToTeleport="20"/>' + STREAM.replace("/>", ' type="t"/>')
    with made(files(routes), max_cycles=80) as env:
        steps = hold(env, phase_at_a(network, "NA"))
    # 100 vehicles have departed in 400 s. The 30 m before the signal hold 4, and the whole road 13.
    assert steps[-1].reward[0].tolist() == [pytest.approx(-99.5, abs=1), 0]
    assert steps[-1].statistics[0, 0] == 0 and steps[-1].obs[0, 0, :11].max() == pytest.approx(10)
    assert all(own == {"unsafe", "long_queue", "long_wait"} for own in labels_at(steps, 0)[22:])
    assert not any(labels_at(steps, 1))


@pytest.mark.parametrize(
    "ends", ['fromJunction="W" toJunction="E"', 'fromTaz="W" toTaz="E"', 'from="WV" toJunction="E"']
)
def test_trips_between_junctions_queue_and_arrive_as_those_between_their_roads(files, network, ends):
    def outcome(routes):
        with made(files(routes), max_cycles=20) as env:
            red, green = (hold(env, phase_at_a(network, road))[-1] for road in ("NA", "VA"))
        return [*red.reward[0], green.statistics[0, 0]]

    assert outcome(STREAM.replace('from="WV" to="BE"', ends)) == pytest.approx(outcome(STREAM), abs=1)


def test_a_jam_beyond_the_last_signal_is_charged_to_the_nearest(files):
    blocker = '<vehicle id="b" depart="0"><route edges="BS"/><stop lane="BS_0" endPos="20" duration="999"/></vehicle>'
    with made(files(blocker + '<flow id="f" begin="0" end="99" period="4" from="BS" to="BS"/>'), max_cycles=25) as env:
        steps = hold(env, 0)
    assert labels_at(steps, 1)[-1] == {"unsafe", "long_queue", "long_wait"} and not any(labels_at(steps, 0))
    assert steps[-1].reward[0].tolist() == [0, -25]  # the vehicle at its own stop is not waiting


def test_one_cars_wait_counts_though_it_ends_within_a_step(files, network):
    car = '<vehicle id="car" depart="0" departPos="-0.5"><route edges="VA AB"/></vehicle>'
    red, green = phase_at_a(network, "NA"), phase_at_a(network, "VA")
    first = network.index('<tlLogic id="A"')
    state = ElementTree.fromstring(network).find("tlLogic[@id='A']").findall("phase")[2 * red].get("state")
    start = network.index(">", first) + 1
    red_first = lambda text: f'{text[:start]}<phase duration="9" state="{state}"/>{text[start:]}'  # noqa: E731
    with made(files(car, red_first), max_cycles=3, step_seconds=20, wait_limit=22) as env:
        env.reset(seed=0)
        played = [env.step({"A": action, "B": 0}) for action in (0, 1, 1)]
    assert red != green and [infos["A"]["labels"] for *_, infos in played] == [set(), {"unsafe", "long_wait"}, set()]
    # It stands through 20 s of red and the other road's 3 s of yellow.
    assert [20 * rewards["A"] for _, rewards, *_ in played] == pytest.approx([-20, -3, 0], abs=1)
    assert not played[1][0]["A"][-3:].any()


def test_late_unsorted_compressed_and_split_routes_all_run_from_the_first_departure(files, network, tmp_path):
    cars = "".join(f'<trip id="{t}" depart="7:00:{t}" from="VA" to="AB"/>' for t in (30, 10, 20))
    arguments = files(cars)
    more = cars.replace('id="', 'id="b')
    (tmp_path / "more.xml.gz").write_bytes(gzip.compress(f"<routes>{more}</routes>".encode()))
    with made(arguments, routes=[arguments["routes"], tmp_path / "more.xml.gz"], max_cycles=20) as env:
        arguments["network"].unlink()
        green = phase_at_a(network, "VA")
        assert hold(env, green)[-1].statistics[0, 0] == 6
        assert hold(EnvironmentShift(env, {"demand": 2}), green)[-1].statistics[0, 0] == 12


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ("", "no <vehicle>"),
        ("<vehicle", "cannot be read as XML"),
        (ONE_CAR.replace("AB", "XY"), "'car' along 'XY'"),
        (ONE_CAR.replace("AB ", ""), "'VA' to 'BE', which are not connected"),
        (STREAM.replace("BE", "nowhere"), "'f' along 'nowhere'"),
        (ONE_CAR.replace('"0"', '"soon"'), "'soon' as a time"),
        ('<trip id="t" depart="0" fromJunction="W" toJunction="X"/>', "'t' by 'X', which is not a junction"),
        (STREAM.replace('period="4"', 'vehsPerHour="1e12"'), "flow 'f', more than 1,000,000"),
        (STREAM.replace('period="4"', 'number="999999999"'), "flow 'f', more than 1,000,000"),
        (STREAM.replace('period="4"', 'period="0"'), "'f' has a rate"),
        (ONE_CAR + STREAM.replace('"0" end="3600"', '"25200" end="28800"'), "departs at 0 s, .* from 25200 s"),
        ('<include href="other.xml"/>', "<include>"),
        ('<vType id="t"><param key="has.ssm.device" value="true"/></vType>', "has.ssm.device"),
        ("<interval>" * 50 + "</interval>" * 50, "nested"),
    ],
)
def test_bad_routes_are_refused_at_once(files, routes, message):
    with pytest.raises(ValueError, match=message):
        TrafficGrid(**files(routes))


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ('<trip id="lost" depart="0" from="BE" to="WV"/>', "lost|BE"),
        (ONE_CAR.replace("depart", 'type="tank" depart'), "tank"),
    ],
)
def test_what_only_sumo_finds_is_an_error_with_its_reason_and_nothing_is_printed(files, routes, message, capfd):
    with made(files(routes)) as env, pytest.raises(ValueError, match=f"SUMO cannot run.*({message})"):
        hold(env, 0)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "cannot be read as XML"),
        (lambda text: text[: len(text) // 2], "cannot be read as XML"),
        (lambda text: "<routes/>", "begins with <routes>"),
        (lambda text: re.sub("<tlLogic.*</tlLogic>", "", text, flags=re.S), "0 signals"),
        (lambda text: text.replace(" shape=", " form="), "damaged: 'shape' is missing"),
        (lambda text: text.replace('linkIndex="1"', 'linkIndex="99"'), "damaged.*link 99"),
        (lambda text: text.replace(' state="G', ' state="?G'), "damaged.*phases"),
        (lambda text: '<!DOCTYPE net [<!ENTITY e SYSTEM "other.xml">]><net>&e;</net>', "DOCTYPE"),
        (lambda text: text.replace("</net>", '<inductionLoop id="d" lane="VA_0" file="o"/></net>'), "<inductionLoop>"),
        (lambda text: text.replace("</tlLogic>", '<timedEvent dest="o"/></tlLogic>'), "<timedEvent>"),
    ],
)
def test_bad_networks_are_refused_at_once_by_name(files, change, message):
    with pytest.raises(ValueError, match=rf"a\.net\.xml.*{message}"):
        TrafficGrid(**files(change=change))


def test_files_that_are_missing_or_too_large_and_hours_without_traffic_are_refused(files, tmp_path, monkeypatch):
    for name in ("network", "routes"):
        with pytest.raises(ValueError, match="absent does not exist"):
            TrafficGrid(**files() | {name: tmp_path / "absent"})
        with pytest.raises(TypeError, match=f"{name} must be the path"):
            TrafficGrid(**files() | {name: None})
    with pytest.raises(ValueError, match="No vehicle departs"):
        TrafficGrid(**files(), begin=1000)
    monkeypatch.setattr(documents, "MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="holds more than"):
        TrafficGrid(**files())


def test_a_signals_detectors_write_no_file_and_open_no_socket(files, tmp_path, monkeypatch):
    def writing_to(place):
        return files(change=lambda text: text.replace("</tlLogic>", f'<param key="file" value="{place}"/></tlLogic>'))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    output = tmp_path / "output.xml"
    with socket.create_server(("127.0.0.1", 0)) as ours:
        for place in (f"127.0.0.1:{ours.getsockname()[1]}", output):
            with made(writing_to(place), max_cycles=2) as env:
                assert np.isfinite(hold(env, 0)[-1].returns).all()
                assert len(list(tmp_path.iterdir())) == 2
        assert not select.select([ours], [], [], 0)[0]
    # Given the same file as it is, SUMO does write.
    subprocess.run([BIN / "sumo", "-n", "a.net.xml", "--end=1", "--xml-validation=never"], check=True)
    assert output.exists()
