"""What the manual lists is what the package has."""

import ast
import contextlib
import inspect
import pkgutil
import re

import pytest
import typer

import masa
from masa.cli import endings
from masa.cli.commands import app
from masa.envs.extras import extra_of
from masa.envs.registry import BUILT_IN
from masa.learners import registry
from masa.studies.schema import Shared, Study
from masa.studies.tricks import TRICKS
from masa.wrappers.registry import BUILT_IN as ATTACKS
from tests.manual.pages import ROOT, names, quoted, table, text

FAMILIES = {re.search(r"\((.+)\)", row[0])[1]: row for row in table("environments.md", "Family")}
COMMANDS = typer.main.get_command(app).commands


def parameters(function):
    return [each for each in inspect.signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]


def literals(cell):
    found = set()
    for each in quoted(cell):
        with contextlib.suppress(ValueError):
            found.add(ast.literal_eval(each))
    return found


def test_every_environment_is_in_one_family():
    assert sorted(names(FAMILIES.values(), 1)) == sorted(BUILT_IN)


@pytest.mark.parametrize("page", FAMILIES)
def test_a_family_page_has_its_ids_and_the_command_that_installs_its_engine(page):
    _, ids, _, engine = FAMILIES[page]
    for id in quoted(ids):
        assert re.search(f'[`"]{id}[`"]', text(page))
        assert bool(engine) == bool(extra_of(id))
        assert not engine or extra_of(id).arguments in text(page)


@pytest.mark.parametrize("page", [page for page, row in FAMILIES.items() if not row[3] and "matrix" not in page])
def test_a_family_page_has_every_factor(page):
    factors = {name for id in quoted(FAMILIES[page][1]) for name in masa.make_marl_env(id).factors}
    assert factors
    assert factors <= set(quoted(re.search(r"## Factors(.*?)\n## ", text(page), re.DOTALL)[1]))


def test_the_attacks_have_these_arguments_and_defaults():
    def spelled(attack):
        own = [each for each in parameters(attack) if each.name not in ("env", "agents", "steps")]
        return ", ".join(each.name + f"={each.default!r}" * (each.default is not each.empty) for each in own)

    listed = {row[0].strip("`"): row[1].strip("`").replace('"', "'") for row in table("attacks.md", "Attack")}
    assert listed == {
        name: spelled(getattr(masa.wrappers, name)) for name in (each.title().replace("_", "") for each in ATTACKS)
    }


def test_the_algorithms():
    assert sorted(names(table("learners.md", "Algorithm"))) == sorted(registry.ALGORITHMS)


def test_the_settings_of_each_kind_of_learner_and_their_defaults():
    general, ppo, off_policy = "All algorithms", "PPO family", "Off-policy: MADDPG and Q-learning"
    kinds = {name: registry.find(name)[1].kind.model_fields for name in registry.ALGORITHMS}
    actual = {general: {}, ppo: {}, off_policy: {}}
    for fields in kinds.values():
        for name, field in fields.items():
            shared = all(name in each for each in kinds.values())
            heading = general if shared else ppo if "clip" in fields else off_policy
            actual[heading].setdefault(name, set()).add(field.default)
    for heading, defaults in actual.items():
        assert {row[0].strip("`"): literals(row[1]) for row in table("learners.md", heading)} == defaults


@pytest.mark.parametrize(
    ("function", "page", "index", "left_out"),
    [
        ("masa:make_marl_env", "environments.md", 0, []),
        ("masa:train", "learners.md", 0, ["algorithm", "env"]),
        ("masa:evaluate", "audits.md", 1, ["policy", "env"]),
        ("masa:audit", "audits.md", 0, ["policy", "env"]),
        ("masa.policies:HttpPolicy", "http.md", 0, []),
        ("masa.policies.server:serve", "http.md", 1, []),
    ],
)
def test_the_arguments_of_a_function(function, page, index, left_out):
    actual = [each.name for each in parameters(pkgutil.resolve_name(function))]
    assert sorted(names(table(page, "Argument", index)) + left_out) == sorted(actual)


def test_the_keys_of_a_study():
    assert sorted(names(table("studies.md", "For the whole study"))) == sorted({*Study.names()} - {*Shared.names()})
    shared = names(table("studies.md", "For the study, or in an environment's table"))
    assert sorted(shared) == sorted([*Shared.names(), "env_kwargs"])


def test_the_tricks():
    assert quoted(re.search(r"The tricks are(.*?)\n\n", text("studies.md"), re.DOTALL)[1]) == sorted(TRICKS)


def test_the_commands():
    assert {each.split()[1] for each in names(table("command-line.md", "Command"))} == {*COMMANDS, "--version"}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_options_of_a_command(command):
    headings = re.findall(rf"^\| (For [^|]*`{command}`[^|]*) \|", text("command-line.md"), re.MULTILINE)
    cells = [name for heading in headings for name in names(table("command-line.md", heading))]
    cells += [each for each in names(table("command-line.md", "Command")) if each.split()[1] == command]
    actual = {flag for each in COMMANDS[command].params for flag in each.opts if flag.startswith("--")}
    assert set(re.findall(r"--[a-z-]+", " ".join(cells))) == actual


def test_the_exit_codes():
    codes = {code for name, code in vars(endings).items() if name.isupper() and isinstance(code, int)}
    assert {int(row[0]) for row in table("command-line.md", "Code")} == {0, *codes}


def test_the_formats_and_their_versions():
    written = {}
    for path in (ROOT / "masa").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for kind, version in re.findall(r'json_bytes\(\s*"(\w+)",\s*(\w+)', path.read_text()):
            written[f"masa-{kind}"] = pkgutil.resolve_name(f"{module}:{version}")
    assert {row[0].strip("`"): int(row[1]) for row in table("formats.md", "Format")} == written


def test_the_tutorials():
    linked = re.findall(r"notebooks/tutorials/(\w+\.ipynb)", text("tutorials.md"))
    assert linked == sorted(path.name for path in (ROOT / "notebooks/tutorials").glob("*.ipynb"))
