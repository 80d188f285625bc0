"""The manual builds as a site that is whole, and needs no network."""

import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest

import masa
from tests.manual.pages import ROOT


def fetched(html):
    """The addresses that a browser loads with the page."""
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.extend(
        value for name, value in attributes if name in ("src", "srcset", "data") or (tag, name) == ("link", "href")
    )
    parser.feed(html)
    return found


def test_the_site_builds_with_every_public_name_and_fetches_nothing(tmp_path):
    """One test, so that parallel workers do not each build the site."""
    options = ["--quiet", "--fail-on-warning", "--conf-dir", "docs"]
    built = subprocess.run(
        [sys.executable, "-m", "sphinx", *options, ".", tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    if built.returncode:
        pytest.fail(built.stderr, pytrace=False)
    assert (tmp_path / "index.html").exists()

    for path in tmp_path.rglob("*.html"):
        for address in fetched(path.read_text()):
            assert address.startswith("data:") or (path.parent / re.split("[?#]", address)[0]).exists(), (path, address)
    for path in tmp_path.rglob("*.css"):
        assert not re.search(r"""(url\(|@import)\s*["']?(https?:)?//""", path.read_text()), path.name

    reference = (tmp_path / "docs/api.html").read_text()
    for module in (masa, masa.wrappers, masa.policies, masa.envs):
        for name in module.__all__:
            assert re.search(rf'id="masa[\w.]*\.{name}"', reference) and getattr(module, name).__doc__, name
