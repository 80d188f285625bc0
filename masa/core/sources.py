"""Telling the user's own source files from those of libraries, and taking digests of both."""

import ast
import contextlib
import functools
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from masa.core.files import digest

OURS = Path(__file__).parents[1]
_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_distributions = functools.cache(metadata.packages_distributions)


def is_library(file: str) -> bool:
    path = Path(file)
    return any(map(path.is_relative_to, [OURS, *_LIBRARIES])) or bool(
        {"site-packages", "dist-packages"} & {*path.parts}
    )


@functools.cache
def is_users(file: str) -> bool:
    return Path(file).is_file() and not is_library(file)


@functools.cache
def _linked(*folders: str) -> list[Path]:
    """What the .pth files in `folders` add to Python's path. Large files of that name are torch's weights."""
    links = [link for folder in folders for link in Path(folder).glob("*.pth") if link.stat().st_size < 2**14]
    added = {
        Path(link.parent, line) for link in links for line in link.read_text(errors="replace").splitlines() if line
    }
    return [Path(folder) for folder in folders if Path(folder) in added]


def find_module(name: str) -> ModuleSpec | None:
    """Where a module is, without running it."""
    parent, _, last = name.rpartition(".")
    if not parent:
        with contextlib.suppress(ValueError):
            return importlib.util.find_spec(name)
        return None
    above = find_module(parent)
    places = above and above.submodule_search_locations
    # By its last name alone, since a namespace package would otherwise look for its parent among the imported.
    return PathFinder.find_spec(last, list(places)) if places else None


def library_version(module: str) -> str | None:
    """The version of the installed package that `module` belongs to, or None if it is the user's own."""
    top = module.partition(".")[0]
    if top == "masa" or not (spec := None if top == "__main__" else find_module(top)):
        return "" if top == "masa" else None
    if not (place := next(iter(spec.submodule_search_locations or [spec.origin or ""] * spec.has_location), None)):
        return ""
    if is_library(place):
        return "" if top in sys.stdlib_module_names else " ".join(map(metadata.version, _distributions().get(top, ())))
    if (path := Path(place)).parent not in _linked(*sys.path) or Path.cwd().is_relative_to(path.parent):
        return None
    # A linked package is edited in place while its version stays, so its bytes stand for the version.
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return digest(b"".join(map(Path.read_bytes, files)))


def read_source(path: Path, package: str) -> tuple[bytes, list[str]]:
    """A module's source without its comments and layout, and the names that it may import as modules."""
    content = path.read_bytes()
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):  # compiled or generated code stays as it is
        tree = ast.parse(content, path)
        return ast.unparse(tree).encode(), list(_imports(tree, package))
    return content, []


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
