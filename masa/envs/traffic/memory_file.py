"""Files for SUMO that have no name on disk, so that not even a killed process leaves one behind."""

import tempfile
import weakref
from pathlib import Path


class MemoryFile:
    def __init__(self, content: bytes = b"") -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.write(content)
        self._file.seek(0)
        self.handle = self._file.fileno()
        self.path = Path("/dev/fd", str(self.handle))

    def read(self) -> bytes:
        self._file.seek(0)
        return self._file.read()
