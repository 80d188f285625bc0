import itertools
import math
import random

import pytest

from masa import Rule

LETTERS = [set(), {"a"}, {"b"}, {"a", "b"}]


def draw(generator, depth):
    """A random formula as nested tuples."""
    if not depth or generator.random() < 0.1:
        return (generator.choice(["a", "a", "a", "b", "b", "b", "true", "false"]),)
    operator, low = generator.choice(["!", "&", "|", "->", "X", "F", "G", "U"]), generator.randrange(3)
    bounds = (low, low + generator.randrange(3)) if operator in "FGU" and generator.random() < 0.5 else None
    return operator, bounds, *(draw(generator, depth - 1) for _ in range(1 + (operator in ("&", "|", "->", "U"))))


def text(formula):
    if len(formula) == 1:
        return formula[0]
    operator, bounds, *parts = formula
    operator += "[{},{}]".format(*bounds) if bounds else ""
    return f"({text(parts[0])} {operator} {text(parts[1])})" if len(parts) == 2 else f"{operator} {text(parts[0])}"


def holds(formula, trace, i=0):
    """The logic's definition."""
    if len(formula) == 1:
        return formula[0] == "true" or formula[0] in trace[i]
    operator, bounds, first, *rest = formula
    low, high = bounds or (0, math.inf)
    window = [j for j in range(i, len(trace)) if low <= j - i <= high]
    return {
        "!": lambda: not holds(first, trace, i),
        "&": lambda: holds(first, trace, i) and holds(rest[0], trace, i),
        "|": lambda: holds(first, trace, i) or holds(rest[0], trace, i),
        "->": lambda: not holds(first, trace, i) or holds(rest[0], trace, i),
        "X": lambda: i + 1 < len(trace) and holds(first, trace, i + 1),
        "F": lambda: any(holds(first, trace, j) for j in window),
        "G": lambda: all(holds(first, trace, j) for j in window),
        "U": lambda: any(holds(rest[0], trace, j) and all(holds(first, trace, k) for k in range(i, j)) for j in window),
    }[operator]()


def rescue(rule, prefix):
    """The shortest continuation that the automaton says would satisfy the rule. `holds` then judges it."""
    table, state = rule.automaton.table, 0
    for labels in prefix:
        state = table[state, rule.letter(labels)]
    queue, seen = [(state, [])], {state}
    for state, path in queue:
        if table[state, rule.automaton.end] == 0:
            return path
        for labels in LETTERS:
            if (following := table[state, rule.letter(labels)]) not in seen:
                seen.add(following)
                queue.append((following, [*path, labels]))
    raise AssertionError(f"{rule} is not charged after {prefix}, though nothing can satisfy it.")


def test_random_rules_give_the_definitions_verdict_and_charge_at_the_first_hopeless_step():
    generator, early, kept = random.Random(0), 0, 0
    continuations = [list(each) for length in range(4) for each in itertools.product(LETTERS, repeat=length)]
    for _ in range(2000):
        formula = draw(generator, generator.randint(1, 3))
        rule = Rule(text(formula))
        for _ in range(3):
            trace = generator.choices(LETTERS, k=generator.randint(1, 8))
            charged = rule.broken_at(trace)
            assert (charged is None) == holds(formula, trace), (rule, trace)
            kept += charged is None
            if charged:  # not too late: a step earlier it could still be satisfied
                assert holds(formula, trace[:charged] + rescue(rule, trace[:charged])), (rule, trace)
            if charged is not None and charged < len(trace) - 1:  # and not too early
                early += 1
                assert not any(holds(formula, trace[: charged + 1] + rest) for rest in continuations), (rule, trace)
    assert early > 1000 and kept > 1000


@pytest.mark.parametrize(
    ("formula", "trace", "charged"),
    [
        ("G(a -> !F[1,3] a)", "a...a..a.", 7),
        ("G(a -> F[0,2] b)", ".a.b.a...", 7),
        ("G(a -> F[0,2] b)", "...a.", 4),
        ("G(a -> X b)", "aba", 2),
        ("F a & G !a", "...", 0),
        ("a | b & false", "a", None),
        ("!a U b & a", ".b", 0),
        ("a -> b -> false", ".", None),
        ("G(a -> F[0,500] b)", "a" * 600, 500),
        ("G(a -> !F[1,500] a)", "a" + "." * 500 + "a" + "." * 499 + "a.", 1001),
        ("G !'.'", "ab.a", 2),
    ],
)
def test_rules_worked_by_hand(formula, trace, charged):
    assert Rule(formula).broken_at(trace) == charged


def test_a_label_may_begin_like_an_operator():
    assert Rule('G(Fire -> X Up U "too fast") & F true_north').labels == ["Fire", "Up", "too fast", "true_north"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("", "ends too soon at character 1"),
        ("G(a -> ", "ends too soon at character 8"),
        ("G(a && b)", r"cannot be read at character 6:\n  G\(a && b\)\n       \^"),
        ("G a $", "cannot be read at character 5"),
        ("GF a", "cannot be read at character 4"),
        ("F[3,1] a", "lower bound above its upper one at character 2"),
        ("F[0,2] a & G(a -> F[40,40] b)", "too large an automaton.*character 20"),
        ("F[0,1000000000000] a", "too large an automaton.*character 2"),
        (" & ".join(f"F a{i}" for i in range(12)), "too large an automaton"),
        (" | ".join(f"a{i}" for i in range(13)), "more than 12 labels at character 63"),
        ("!" * 1500 + "a", "nested more than 40 deep at character 42"),
        ("a & " * 10**6, "longer than 2,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_formula_is_refused_with_the_place(formula, message):
    with pytest.raises(ValueError, match=message):
        Rule(formula)
