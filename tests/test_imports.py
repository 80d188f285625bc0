import subprocess
import sys

import masa
import masa.policies
import masa.wrappers


def test_making_stepping_and_attacking_an_environment_loads_no_heavy_library():
    code = (
        "import sys; from masa import make_marl_env; from masa.wrappers import ObservationNoise\n"
        "env = ObservationNoise(make_marl_env('simple_spread'), 0.1)\n"
        "env.reset(); env.step(dict.fromkeys(env.agents, 0))\n"
        "print(*sorted({'torch', 'pandas', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_every_public_name_resolves():
    for package in (masa, masa.policies, masa.wrappers):
        assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
