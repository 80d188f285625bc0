import contextlib
import pickle
import sys
from concurrent.futures import Future

import pytest

from masa.studies import attacks, backends, running, work
from masa.studies.charts import Charts
from masa.studies.pool import answer
from tests.studies.kit import write_modules


class InProcess(backends.Local):
    """Does in the test's own process what a worker would, which saves loading torch for every study."""

    def __init__(self, folder, workers):
        self._folder, self._workers = folder, 1

    def call(self, function, *arguments):
        with contextlib.chdir(self._folder):
            return pickle.loads(pickle.dumps(answer(function, pickle.loads(pickle.dumps(arguments)))))

    def submit(self, job, inputs, origins):
        future = Future()
        future.set_result(self.call("masa.studies.work:perform", job, inputs, origins))
        return future

    def close(self):
        for role in list(work._kept):
            work._forget(role)
        attacks._maker.cache_clear()
        for name in ("mine", "helper"):
            sys.modules.pop(name, None)


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr(Charts, "_drawn", lambda *_: [])


@pytest.fixture
def desk(monkeypatch, tmp_path, no_charts):
    """An empty current folder but for the user's modules, where studies run without workers or charts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(running, "Local", InProcess)
    write_modules(tmp_path)
    yield tmp_path
    InProcess(tmp_path, 1).close()  # commands other than a study import the user's modules too
