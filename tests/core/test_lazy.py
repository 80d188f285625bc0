import subprocess
import sys

PROGRAM = """
import gc
from masa.core.lazy import lasting_imports

with lasting_imports():
    import decimal
later = []
with lasting_imports():
    import decimal
print(gc.isenabled(), *(any(each is own for each in gc.get_objects()) for own in (vars(decimal), later)))
"""


def test_only_what_was_imported_is_hidden_from_the_garbage_collector():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False", "True"], done.stderr
