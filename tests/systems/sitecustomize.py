"""With this folder on PYTHONPATH, masa finds itself on the system that PRETEND names, and so do its workers.

Libraries still see the real system, on which they have to run.
"""

import builtins
import importlib
import os
import subprocess
import sys
import types

ON_WINDOWS = {
    "os": """O_RDONLY W_OK R_OK access chdir close cpu_count dup dup2 fspath fstat fsync get_terminal_size getcwd getpid
        getppid kill listdir mkdir open pipe read remove replace scandir set_inheritable stat unlink urandom write""",
    "signal": "SIGABRT SIGFPE SIGILL SIGINT SIGSEGV SIGTERM SIG_DFL SIG_IGN default_int_handler getsignal raise_signal "
    "signal strsignal",
}
UNIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}


def is_masa_asking():
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] == "masa"


def change(module, values):
    """Show masa these values of a module's attributes, where None takes one away."""

    def attribute(name):
        def get(self):
            if is_masa_asking():
                if values[name] is None:
                    raise AttributeError(f"module {module!r} has no attribute {name!r}")
                return values[name]
            return vars(self)[name]

        return property(get)

    found = importlib.import_module(module)
    found.__class__ = type("module", (types.ModuleType,), {name: attribute(name) for name in values})


def all_but(module, builtin):
    names = [name for name in dir(importlib.import_module(builtin)) if name in vars(importlib.import_module(module))]
    return dict.fromkeys(name for name in names if name[0] != "_" and name not in ON_WINDOWS[module].split())


def importing(name, *arguments, real=builtins.__import__, **keywords):
    if name in UNIX_MODULES and is_masa_asking():
        raise ModuleNotFoundError(f"No module named {name!r}")
    return real(name, *arguments, **keywords)


def starting(self, *arguments, real=subprocess.Popen.__init__, **keywords):
    assert not keywords.get("pass_fds") and not keywords.get("preexec_fn"), "Windows refuses these"
    real(self, *arguments, **keywords | {"start_new_session": False})


change("sys", {"platform": os.environ["PRETEND"]})
if os.environ["PRETEND"] == "win32":
    change("os", all_but("os", "posix") | {"name": "nt", "environ": os.environ})
    change("signal", all_but("signal", "_signal"))
    builtins.__import__, subprocess.Popen.__init__ = importing, starting
else:
    change("os", dict.fromkeys(name for name in vars(os) if name.lower().startswith("sched_")))
    change("signal", {"SIGIO": None})  # macOS ignores it
