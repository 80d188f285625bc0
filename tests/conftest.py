import gc
import os

# Tests use tiny networks and run in parallel processes, where thread pools would only fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    """The modules and the tests last for the whole run, so the garbage collector need not go through them."""
    gc.freeze()
