"""Every example in the manual works. docs/contributing.md says how each kind of block is tried."""

import json
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
import typer

import masa
from masa.cli import main
from masa.cli.commands import app
from masa.cli.endings import FELL_SHORT, UNDECIDED
from masa.envs import registry
from masa.envs.extras import extra_of
from masa.studies import running
from tests.manual.pages import PAGES, ROOT, blocks
from tests.studies.conftest import InProcess

BLOCKS = [block for page in PAGES for block in blocks(page)]
STEPS, EPISODES, EFFORT = 200, 4, 50
TOY_SIZES = {
    "train": {"steps": STEPS},
    "train_attack": {"steps": STEPS},
    "evaluate": {"episodes": EPISODES},
    "audit": {"episodes": EPISODES, "attack_steps": STEPS, "effort": EFFORT},
}


def place(block):
    return f"{block.page.name}:{block.line}"


def commands(block):
    lines = block.code.replace("\\\n", "").splitlines() if block.language == "sh" else []
    return [words[1:] for words in (shlex.split(line, comments=True) for line in lines) if words[:1] == ["masa"]]


def compiled(block):
    """With the page's own line numbers, for tracebacks."""
    return compile("\n" * block.line + block.code, str(block.page), "exec")


def is_run(block):
    return not block.not_run and not block.file and (block.language in ("python", "toml", "json") or commands(block))


def shrunk(function, sizes):
    def call(*arguments, **keywords):
        smaller = {name: min(keywords.get(name) or most, most) for name, most in sizes.items()}
        return function(*arguments, **keywords | smaller)

    return call


def skip_without_engine(id):
    if (extra := extra_of(id)) and not extra.installed:
        pytest.skip(f"{id} needs an engine that is not installed")


@pytest.fixture
def desk(monkeypatch, tmp_path):
    """A folder with only the manual's own files in it, where everything runs at a toy size."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, sizes in TOY_SIZES.items():
        monkeypatch.setattr(masa, name, shrunk(getattr(masa, name), sizes))
    monkeypatch.setattr(running, "Local", InProcess)
    monkeypatch.setattr(registry, "_ENTRIES", dict(registry._ENTRIES))
    monkeypatch.setattr(registry, "require", skip_without_engine)
    files = [block for block in BLOCKS if block.file]
    for block in files:
        Path(block.file).write_text(block.code)
    yield
    InProcess.close()
    for block in files:
        sys.modules.pop(Path(block.file).stem, None)


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_run, blocks(page)))], ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, desk):
    variables = {"__name__": "__main__"}
    for block in filter(is_run, blocks(page)):
        if block.language == "python":
            exec(compiled(block), variables)
        elif block.language == "json":
            json.loads(block.code)
        elif block.language == "toml":
            assert len(masa.run_study(tomllib.loads(block.code), "unused", dry_run=True).jobs), place(block)
        for words in commands(block):
            with pytest.raises(SystemExit) as ending:
                main(words)
            assert ending.value.code in ((0, FELL_SHORT, UNDECIDED) if "--require" in words else (0,)), (
                f"{place(block)}: {words}"
            )


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.not_run], ids=place)
def test_a_block_that_cannot_run_here_still_parses(block):
    if block.language == "python":
        compiled(block)
    for name, *words in commands(block):
        typer.main.get_command(app).commands[name].make_context(name, list(words))
        assert all((ROOT / word).exists() for word in words if word.startswith("examples/"))
    pytest.skip(f"{place(block)} parses, and is not run: {block.not_run}")


def test_no_block_escapes_by_its_language():
    assert [place(block) for block in BLOCKS if block.language not in ("python", "sh", "toml", "json", "text")] == []


def test_the_audits_of_outside_models_are_short_and_are_those_that_the_examples_run():
    shown = [block for block in blocks(ROOT / "docs" / "outside-models.md") if "examples/" in (block.not_run or "")]
    assert len(shown) == 3
    for block in shown:
        (example,) = (word for word in block.not_run.split() if word.startswith("examples/"))
        lines = [line.strip() for line in block.code.splitlines() if line]
        assert len(lines) <= 10
        assert "".join(lines) in "".join(map(str.strip, (ROOT / example).read_text().splitlines()))
