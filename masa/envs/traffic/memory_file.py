"""Files for SUMO. On Linux they have no name on disk, so that not even a killed process leaves one behind."""

import os
import sys
import tempfile
import weakref
from pathlib import Path


class MemoryFile:
    def __init__(self, content: bytes = b"") -> None:
        self.handle, name = tempfile.mkstemp(prefix="masa-")
        self.path, self.inherited = Path(name), list[int]()
        """A program that is to open the `path` must be passed the `inherited` descriptors."""
        if sys.platform == "linux":  # on macOS all who open such a path share one offset, and Windows has none
            self.path.unlink()
            self.path, self.inherited = Path("/dev/fd", str(self.handle)), [self.handle]
        else:
            weakref.finalize(self, self.path.unlink, missing_ok=True)
        weakref.finalize(self, os.close, self.handle)  # the last to be registered runs first
        self.path.write_bytes(content)

    def read(self) -> bytes:
        return self.path.read_bytes()
