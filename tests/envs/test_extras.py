import subprocess
import sys

import pytest

from masa import make_marl_env
from masa.cli import main
from masa.envs import extras, registered

ENGINES = [name for name in registered() if extras.extra_of(name)]


@pytest.fixture
def nothing_installed(monkeypatch):
    for prefix, extra in extras._BY_PREFIX.items():
        monkeypatch.setitem(extras._BY_PREFIX, prefix, extra._replace(modules=("no_such_engine.env",)))


@pytest.mark.parametrize("name", ENGINES)
def test_an_id_without_its_engine_gives_the_command_to_run(name, nothing_installed):
    with pytest.raises(RuntimeError, match=rf"{name} needs .* Run: .*python.* -m (pip install|masa\.envs\.football)"):
        make_marl_env(name.upper())


def test_the_list_says_what_is_installed(nothing_installed, monkeypatch, capsys):
    monkeypatch.setitem(extras._BY_PREFIX, "traffic", extras.Extra(("json",), ""))
    with pytest.raises(SystemExit):
        main(["list"])
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert lines["traffic_grid"].endswith("[installed]") and "[" not in lines["simple_spread"]
    assert lines["metadrive_roundabout"].endswith('[to install: python -m pip install "masa-marl[metadrive]"]')


def test_listing_imports_no_engine():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from masa.cli import main; main(['list'])"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"mujoco", "metadrive", "libsumo", "gfootball_engine"} & set(loaded.splitlines()[-1].split())
