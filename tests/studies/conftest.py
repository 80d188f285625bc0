import contextlib
import pickle
import pkgutil
import sys
from concurrent.futures import Future

import pytest

from masa.studies import pages, running, worker
from tests.studies.kit import write_modules


class InProcess:
    """Does in the test's own process what a worker would, which saves loading torch for every study."""

    def __init__(self, function, folder, workers):
        self._function, self._folder, self.shared = function, folder, None

    def slots(self):
        return 1

    def call(self, function, *arguments):
        with contextlib.chdir(self._folder):
            return pickle.loads(pickle.dumps(pkgutil.resolve_name(function)(*pickle.loads(pickle.dumps(arguments)))))

    def submit(self, jobs, inputs):
        future = Future()
        try:
            future.set_result(self.call(self._function, jobs, inputs, self.shared))
        except Exception as error:
            future.set_exception(error)
        return future

    @staticmethod
    def close():
        for role in list(worker._kept):
            worker._forget(role)
        for name in ("mine", "helper"):
            sys.modules.pop(name, None)


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr(pages, "_pictures", lambda *_: [])


@pytest.fixture
def desk(monkeypatch, tmp_path, no_charts):
    """An empty current folder but for the user's modules, where studies run without workers or charts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(running, "Local", InProcess)
    write_modules(tmp_path)
    yield tmp_path
    InProcess.close()  # commands other than a study import the user's modules too
