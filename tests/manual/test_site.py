"""The manual builds as a site that is whole, and needs no network."""

import re
import subprocess
import sys

import pytest
from bs4 import BeautifulSoup

import masa
from tests.manual.pages import ROOT

FETCHED = {"src": "*", "srcset": "*", "data": "object", "href": "link"}


def test_the_site_builds_with_every_public_name_and_fetches_nothing(tmp_path):
    """One test, so that parallel workers do not each build the site."""
    options = ["--quiet", "--fail-on-warning", "--conf-dir", "docs"]
    built = subprocess.run(
        [sys.executable, "-m", "sphinx", *options, ".", tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    if built.returncode:
        pytest.fail(built.stderr, pytrace=False)
    assert (tmp_path / "index.html").exists()

    pages = {path: BeautifulSoup(path.read_text(), "html.parser") for path in tmp_path.rglob("*.html")}
    for path, page in pages.items():
        for attribute, tag in FETCHED.items():
            for address in (each[attribute] for each in page.select(f"{tag}[{attribute}]")):
                assert address.startswith("data:") or (path.parent / address.partition("?")[0]).exists(), path.name
    for path in tmp_path.rglob("*.css"):
        assert not re.search(r"""(url\(|@import)\s*["']?(https?:)?//""", path.read_text()), path.name

    for module in (masa, masa.wrappers, masa.policies, masa.envs):
        for name in module.__all__:
            entry = pages[tmp_path / "docs/api.html"].find(id=[f"{module.__name__}.{name}", f"masa.{name}"])
            assert entry.find_next_sibling("dd").text.strip(), f"{name} has no docstring"
