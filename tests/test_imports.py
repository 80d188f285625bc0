import graphlib
import shutil
import subprocess
import sys
from pathlib import Path

import grimp
import numpy as np

import masa
import masa.policies
import masa.wrappers
from masa.core.draws import Draws


def test_making_stepping_and_attacking_an_environment_loads_no_heavy_library():
    code = (
        "import sys; from masa import make_marl_env; from masa.wrappers import ObservationNoise\n"
        "env = ObservationNoise(make_marl_env('simple_spread'), 0.1)\n"
        "env.reset(); env.step(dict.fromkeys(env.agents, 0))\n"
        "print(*sorted({'torch', 'pandas', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and for type checkers count. A package's lazy exports load nothing, so they do not."""
    graph = grimp.build_graph("masa", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    eager = {module: its for module, its in imports.items() if "masa.core.lazy" not in its}
    assert "masa.core.step" in eager["masa.core.budgets"]
    graphlib.TopologicalSorter(eager).prepare()  # raises a CycleError that lists the files


def test_every_public_name_resolves():
    for package in (masa, masa.policies, masa.wrappers):
        assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__


def test_kernels_compile_with_a_notice_where_nothing_can_be_cached(tmp_path):
    # A file where each cache folder would go stops even root from writing there.
    shutil.copytree(Path(masa.__file__).parent, tmp_path / "masa", ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in ("masa/core/__pycache__", "home"):
        (tmp_path / blocked).touch()
    code = (
        "import numpy as np; from masa.core.draws import Draws; print(Draws(np.arange(1), np.arange(1), 0).uniform())"
    )
    run = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path, env={"HOME": str(tmp_path / "home")}
    )
    assert run.stdout == f"{Draws(np.arange(1), np.arange(1), 0).uniform()}\n" and run.stderr.count("Compiling") == 1
