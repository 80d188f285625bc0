"""`python -m masa.envs.football.build`: have pip compile and install the engine for this interpreter."""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from masa.envs.football.academy import VERSION

REQUIREMENT = f"gfootball=={VERSION}"
_MOST_JOBS, _USUAL_JOBS = 256, 4
_PROGRAMS = {"c++": "g++", "make": "make", "cmake": "cmake"}
_LIBRARIES = {
    "SDL2": "libsdl2-dev",
    "SDL2_image": "libsdl2-image-dev",
    "SDL2_ttf": "libsdl2-ttf-dev",
    "SDL2_gfx": "libsdl2-gfx-dev",
    "boost_thread": "libboost-thread-dev",
    "boost_system": "libboost-system-dev",
    "boost_filesystem": "libboost-filesystem-dev",
    "GL": "libgl1-mesa-dev",
    "EGL": "libegl1-mesa-dev",
}


def _links(library: str) -> bool:
    """Whether the compiler finds the library. It echoes a name that it cannot find."""
    command = ["c++", f"-print-file-name=lib{library}.so"]
    return os.path.isabs(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def obstacle() -> str | None:
    """What would stop the build, and the remedy."""
    if sys.platform != "linux":
        return "This command builds the engine on Linux only. See github.com/google-research/football for others."
    major, minor = sys.version_info[:2]
    missing = [package for program, package in _PROGRAMS.items() if not shutil.which(program)]
    has_compiler = "g++" not in missing
    libraries = _LIBRARIES | {f"boost_python{major}{minor}": "libboost-python-dev"}
    missing += [package for library, package in libraries.items() if not (has_compiler and _links(library))]
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append(f"python{major}.{minor}-dev")
    if not missing:
        return None
    message = f"System packages are missing. On Debian or Ubuntu, run:\n  sudo apt-get install {' '.join(missing)}"
    if "libboost-python-dev" in missing:
        message += (
            f"\nBoost.Python must be built for Python {major}.{minor}, as libboost_python{major}{minor}.so. A system's "
            "package serves only the system's own version of Python, so use that version."
        )
    return message


def _environment(folder: Path, jobs: int) -> dict[str, str]:
    """Steer the package's own build script, which takes no options, with two files in `folder`."""
    # Its only use of `python3` is to ask how many compilers to start.
    (folder / "python3").write_text(f"#!/bin/sh\necho {jobs}\n")
    (folder / "python3").chmod(0o755)
    # CMake would otherwise take the newest Python that it finds, and write debug symbols.
    (folder / "settings.cmake").write_text(
        f"set(Python_ROOT_DIR [==[{sys.base_prefix}]==])\n"
        f"set(Python_INCLUDE_DIR [==[{sysconfig.get_path('include')}]==])\n"
        "add_compile_options(-g0)\n"
    )
    return os.environ | {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "CMAKE_TOOLCHAIN_FILE": str(folder / "settings.cmake"),
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 refuses the engine's 3.4
    }


def main(arguments: list[str] | None = None) -> int | str:
    """The exit status, or what went wrong."""
    parser = argparse.ArgumentParser(prog="python -m masa.envs.football.build", description=f"Install {REQUIREMENT}.")
    parser.add_argument("--jobs", type=int, help=f"compilers at once (default: one a core, up to {_USUAL_JOBS})")
    jobs = parser.parse_args(arguments).jobs
    if jobs is not None and not 1 <= jobs <= _MOST_JOBS:
        parser.error(f"--jobs must be from 1 to {_MOST_JOBS}, not {jobs}.")
    if problem := obstacle():
        return problem
    print(f"Installing {REQUIREMENT}. It takes some minutes to compile, unless pip has it in its cache.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        environment = _environment(Path(folder), jobs or min(len(os.sched_getaffinity(0)), _USUAL_JOBS))
        # Its dependencies, the old gym among them, serve only the Python layer that masa replaces.
        command = [sys.executable, "-m", "pip", "install", "--use-pep517", "--no-deps", REQUIREMENT]
        if subprocess.run(command, env=environment, check=False).returncode:
            return "pip could not install the engine. Its messages above say why."
    if subprocess.run([sys.executable, "-c", "import gfootball_engine"], check=False).returncode:
        return "The engine is installed but does not load. The error above says why."
    print('The engine is ready. Try make_marl_env("football_3v1").')
    return 0


if __name__ == "__main__":
    sys.exit(main())
