"""What counts as the same, and what as changed. Scripts run in a namespace of their own, as a notebook's cells do."""

import functools
import os
import site
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from masa import make_marl_env
from masa.core.identity import Identity
from masa.policies import HttpPolicy, TorchPolicy
from masa.wrappers import ObservationNoise
from tests.custom_envs import Walk, beyond_edge

SCRIPT = """
import dataclasses, functools, numpy as np
from pathlib import Path
LIMIT, TABLE, SITE = 5, np.arange(3), Path("site")
steps = 100

@functools.cache
def margin():
    return 0.25

@dataclasses.dataclass
class Rule:
    weight: float = 1.5
    names = {"ann", "bob", "cy"}

    @property
    def scale(self):
        return 7 * self.weight

def make(offset, rule=Rule()):
    def labels(obs, slack=11):
        import lazy
        known = (SITE / "map").read_text() + open("notes.txt").read()
        return [x > LIMIT + offset + margin() + TABLE[0] for x in obs.steps], rule.scale
    return labels

value = make(13)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("site").mkdir()
    for name, text in {"site/map": "a", "notes.txt": "b", "lazy.py": "import deeper", "deeper.py": "X = 1"}.items():
        Path(name).write_text(text)


def of(value):
    identity = Identity({"value": value})
    assert not identity.unknown
    return identity.digest


def of_script(text):
    exec(text, scope := {"__name__": "__main__"})
    return of(scope["value"])


@pytest.mark.parametrize(
    "edit",
    ["= 5,/= 6,", "arange(3)/ones(3)", "0.25/0.5", "1.5/2", '"cy"/"di"', "7 */8 *", "=11/=12", "(13)/(14)", "x >/x <"],
)
def test_everything_that_a_scripts_function_reaches_counts(edit):
    assert of_script(SCRIPT.replace(*edit.split("/"))) != of_script(SCRIPT)


def test_comments_and_the_rest_of_a_script_do_not_count():
    before = of_script(SCRIPT)
    Path("deeper.py").write_text("# a remark\nX   =   1")
    edited = SCRIPT.replace("steps = 100", "steps = 200\n\nother = 1").replace("import lazy", "import lazy  # late\n")
    assert of_script(edited) == before


@pytest.mark.parametrize("name", ["site/map", "site/new", "notes.txt", "deeper.py"])
def test_files_folders_and_imported_modules_count(name):
    before = of_script(SCRIPT)
    Path(name).write_text("X = 2")
    assert of_script(SCRIPT) != before


def test_a_file_counts_for_a_function_that_also_prints_and_not_for_one_that_only_writes_it():
    scripts = ["value = lambda: print(open('notes.txt').read())", "value = lambda: open('notes.txt', 'a').write('')"]
    before = [*map(of_script, scripts)]
    Path("notes.txt").write_text("c")
    assert [of_script(script) == digest for script, digest in zip(scripts, before, strict=True)] == [False, True]


@pytest.mark.parametrize("name", ["f'weights_{n}.npy'", "str(n) + '_final.npy'"])
def test_a_file_whose_name_is_put_together_cannot_be_identified(name):
    exec(f"import numpy as np\nvalue = lambda n: np.load({name})", scope := {"__name__": "__main__"})
    assert ".npy file" in Identity({"value": scope["value"]}).unknown["value"]


@pytest.mark.parametrize("reading", ["os.environ['WIND']", "os.getenv('WIND', '0')"])
def test_an_environment_variable_counts_for_the_code_that_reads_it(reading, monkeypatch):
    monkeypatch.setenv("WIND", "1")
    before = of_script(script := f"import os\nvalue = lambda: {reading}")
    monkeypatch.setenv("RAIN", "1")
    assert of_script(script) == before
    monkeypatch.setenv("WIND", "2")
    assert of_script(script) != before


def test_a_setting_that_was_changed_on_the_instance_that_a_class_made_counts_and_its_play_does_not():
    before = of(env := make_marl_env(Walk, label_fn=beyond_edge))
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 2))
    assert of(env) == before
    env.unwrapped.length += 1
    assert of(env) != before


def test_the_folder_of_the_project_itself_does_not_count():
    script = "from pathlib import Path\nHERE = Path.cwd()\nvalue = lambda: (HERE / 'notes.txt').read_text()"
    before = of_script(script)
    Path("results.csv").write_text("1")
    assert of_script(script) == before


def test_a_folder_that_is_only_called_like_an_environment_a_team_or_a_budget_does_not_count():
    before = of(make_marl_env(Walk, label_fn=beyond_edge))
    for name in ("walk", "agents", "shared"):
        Path(name).mkdir()
        Path(name, "results.csv").write_text("1")
    assert of(make_marl_env(Walk, label_fn=beyond_edge)) == before


def test_a_digest_is_the_same_in_every_process():
    show = """
import masa, torch
from masa.core.identity import Identity
from tests.custom_envs import Walk
torch.manual_seed(0)
policy = masa.policies.TorchPolicy(torch.nn.GRUCell(2, 3))
identity = Identity({"env": masa.make_marl_env(Walk(), label_fn=lambda obs: set()), "policy": policy, "value": value})
print(identity.digest, identity.unknown)
"""
    command = [sys.executable, "-c", SCRIPT + show]
    root = str(Path(__file__).parents[2])
    first, second = (
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": root}) for seed in "12"
    )
    assert first == second and b"{}" in first


@pytest.mark.parametrize(
    "make",
    [
        lambda x: make_marl_env(Walk(wind=x), label_fn=beyond_edge),
        lambda x: make_marl_env(functools.partial(Walk, ("ann",), 6, x), label_fn=beyond_edge),
        lambda x: make_marl_env(lambda: Walk(wind=x), label_fn=beyond_edge),
        lambda x: make_marl_env(Walk, label_fn=lambda obs: {"unsafe"} if obs[0] > x else set()),
        lambda x: make_marl_env("chicken_matrix", cost_fn=lambda labels: x),
        lambda x: ObservationNoise(make_marl_env("simple_spread"), x),
        lambda x: TorchPolicy(torch.nn.PReLU(init=x)),
        lambda x: {(0, 1): np.float32([x])},
    ],
)
def test_arguments_and_weights_count_however_they_are_given(make):
    assert of(make(1)) == of(make(1)) != of(make(2))


def test_playing_does_not_change_a_stack_that_makes_its_own_worlds():
    env = make_marl_env(Walk, label_fn=beyond_edge)
    before = of(env)
    env.reset(seed=1)
    assert of(env) == before


def asks_a_server(observations):
    import urllib.request

    return urllib.request.urlopen(observations)


@pytest.mark.parametrize("value", [HttpPolicy("http://127.0.0.1:1"), [threading.Lock()], asks_a_server])
def test_what_cannot_be_identified_is_named(value):
    assert all(name.startswith("policy") for name in Identity({"policy": value}).unknown or [""])


def test_a_package_that_a_pth_file_links_is_a_library_and_is_not_parsed(tmp_path, monkeypatch):
    Path("installed").mkdir()
    Path("elsewhere/linked").mkdir(parents=True)
    Path("installed/link.pth").write_text(str(tmp_path / "elsewhere"))
    Path("elsewhere/linked/__init__.py").write_text("import deeper")
    Path("lazy.py").write_text("import linked")
    site.addsitedir(str(tmp_path / "installed"))
    before = Identity({}, modules=["lazy"])
    assert set(before.parts) == {"module lazy", "library linked"}
    Path("elsewhere/linked/__init__.py").write_text("X = 2")
    assert Identity({}, modules=["lazy"]).digest != before.digest
