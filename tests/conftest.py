import os

# Tests use tiny networks and run in parallel processes, where thread pools would only fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
