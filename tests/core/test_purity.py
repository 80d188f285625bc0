import functools
import textwrap
import types

import pytest

from masa.core.purity import Purity, is_vouched_for, stateless

PRELUDE = """
import functools, itertools, math, random
import numpy as np
from numpy import argmax
GAIN, PAIR, SEEN, TABLE, COUNTER = 2.0, (1, "a"), [], np.zeros(3), itertools.count()
class Number(int): pass
class Holder:
    def method(self, x): return self.offset + x
    def blind(self, x): return x
NUMBER, HOLDER, NESTED = Number(1), Holder(), (1, [])
COUNTING = np.frompyfunc(lambda x: next(COUNTER), 1, 1)
def double(x): return 2 * x
def note(x): SEEN.append(x)
"""


def defined(source):
    names = {}
    exec(PRELUDE + textwrap.dedent(source), names)
    return names["f"]


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda obs: dict.fromkeys(obs, 0)",
        "f = lambda obs: {a: int(o[0] * GAIN > PAIR[0]) for a, o in obs.items()}",
        "f = lambda obs: {a: np.clip(double(o), -1, math.pi).astype(np.float32) for a, o in obs.items()}",
        "f = lambda obs, k=1: {a: argmax(np.abs(o) / np.linalg.norm(o)) + k for a, o in obs.items()}",
        "f = (lambda k: lambda obs: {a: k for a in obs})(1)",
        "f = HOLDER.blind",
        "f = functools.partial(double, GAIN)",
        "def f(n): return 1 if n == 0 else n * f(n - 1)",
    ],
)
def test_arithmetic_on_constants_remembers_nothing(source):
    assert Purity(defined(source)).doubt is None


@pytest.mark.parametrize(
    "source",
    [
        *(
            f"f = lambda x: {expression}"
            for expression in """SEEN.append(x); TABLE[0]; next(COUNTER); note(x); NESTED[1]; NUMBER; HOLDER; Holder;
            COUNTING(x); [SEEN for _ in x]; later; random.random(); np.random.rand(); np.random.seed(x); np.load(x);
            np.empty(1); np.setbufsize(x); [np][0].random; (np if x else math).random; np.__dict__; double.__dict__;
            globals(); vars(double); setattr(double, 'x', x); getattr(np, 'random'); eval(x); exec(x); open(x);
            __import__('random'); input(); (i for i in x).gi_frame; type(x); x.tofile('a')""".replace("\n", "").split(
                ";"
            )
        ),
        "def f(x):\n global GAIN\n GAIN = x",
        "def f(x):\n f.last = x",
        "def f(x):\n return f.last\nf.last = []",
        "def f(x, seen=[]):\n seen.append(x)",
        "def f(x, *, seen={}):\n seen[x] = 1",
        "def f(x):\n import random",
        "def f(x):\n class Inner:\n  seen = SEEN",
        "def make():\n n = 0\n def f(x):\n  nonlocal n\n  n += 1\n return f\nf = make()",
        "def make():\n n = 0\n def f(x):\n  def g():\n   nonlocal n\n   n += 1\n  g()\n return f\nf = make()",
        "def make():\n return lambda x: n\n n = 0\nf = make()",
        "f = (lambda seen: lambda x: [seen for _ in x])([])",
        "f = functools.cache(double)",
        "f = functools.wraps(double)(lambda x: note(x))",
        "f = HOLDER.method",
    ],
)
def test_anything_that_could_remember_is_taken_to(source):
    assert Purity(defined(source)).doubt


def test_a_number_that_is_given_a_new_value_is_noticed_wherever_it_is_kept():
    def read(x):
        return x > settings.LIMIT + margin

    settings, margin = types.ModuleType("settings"), 1.5
    settings.LIMIT = 2.5
    found = Purity(read)
    assert (found.doubt, found.rebound()) == (None, None)
    margin = 0.5
    assert found.rebound() == "margin"
    found, settings.LIMIT = Purity(read), 9.5
    assert found.rebound() == "LIMIT"
    function = defined("f = lambda x: double(x) * GAIN")
    found, function.__globals__["GAIN"] = Purity(function), 3.0
    assert found.rebound() == "GAIN"


def test_vouching_covers_what_it_was_applied_to_and_no_more():
    @stateless
    class Table:
        def __call__(self, x):
            return self.rows[x]

    class Counting(Table):
        @stateless
        def row(self, x):
            return self.rows[x]

    function = stateless(defined("f = lambda x: TABLE[x]"))
    assert all(map(is_vouched_for, [function, Table(), Counting().row, stateless(Counting().__call__)]))
    assert not any(map(is_vouched_for, [Counting(), functools.wraps(function)(lambda x: x)]))
