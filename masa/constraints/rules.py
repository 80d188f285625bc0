"""Rules in temporal logic, read from text."""

import functools
from collections.abc import Collection, Iterable
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput

from masa.constraints.automata import BROKEN, FALSE, START, TRUE, Builder, Formula, Literal, TooLargeError, Until, just
from masa.core.labels import label_set

_GRAMMAR = r"""
?start: either | either "->" start -> implies
?either: both ("|" both)*
?both: until ("&" until)*
?until: unary | unary U [bounds] until
?unary: "!" unary -> negated | (G | F) [bounds] unary -> temporal | X unary -> next | "(" start ")"
    | "true" -> true | "false" -> false | (NAME | QUOTED) -> label
bounds: "[" STEPS "," STEPS "]"
G: "G"
F: "F"
X: "X"
U: "U"
NAME: /[^\W\d]\w*/
QUOTED: /"[^"]+"|'[^']+'/
STEPS: /[0-9]+/
%ignore /\s+/
"""
_LONGEST, _DEEPEST, _MOST_LABELS = 2000, 40, 12


@functools.cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", propagate_positions=True)


class Rule:
    """A formula of finite-trace temporal logic over one agent's labels, as the cost of a budget.

    It has `G` (always), `F` (eventually), `X` (next) and `U` (until), and `!`, `&`, `|` and `->`. Bounds such as
    `F[1,3]` count steps from the present one. `X`, `F` and `U` fail if the trace ends first. A label that is not a
    plain word goes in quotes.

    It costs an agent 1, once: as soon as no labels to come could satisfy it, or else when the agent leaves with it
    unmet.

    >>> Rule("G(near -> !F[1,3] near)").broken_at([{"near"}, set(), {"near"}, set()])
    2
    """

    def __init__(self, formula: str) -> None:
        if not isinstance(formula, str):
            raise TypeError(f"A rule is text, such as 'G(!collision)', not {formula!r}.")
        self.formula = formula
        self.labels: list[str] = []
        """The labels that it names."""
        if len(formula) > _LONGEST:
            raise self._error(f"is longer than {_LONGEST:,} characters", _LONGEST)
        try:
            tree = _parser().parse(formula)
        except UnexpectedInput as error:
            if getattr(getattr(error, "token", None), "type", None) == "$END":
                raise self._error("ends too soon", len(formula)) from None
            raise self._error("cannot be read", error.pos_in_stream or 0) from None
        builder = Builder()
        try:
            self.automaton = builder.automaton(self._read(builder, tree, True, 0), len(self.labels))
        except TooLargeError:
            widest = max(tree.find_data("bounds"), key=lambda each: int(str(each.children[1])), default=tree)
            problem = "needs too large an automaton. Narrow its bounds, or split it into several budgets. Look"
            raise self._error(problem, widest.meta.start_pos) from None

    def _error(self, problem: str, place: int) -> ValueError:
        first = max(place - 60, 0)
        shown = "".join(" " if each.isspace() else each for each in self.formula[first : place + 40])
        return ValueError(f"The rule {problem} at character {place + 1}:\n  {shown}\n  {'^':>{place - first + 1}}")

    def _read(self, builder: Builder, tree: Tree[Token], wanted: bool, depth: int) -> Formula:
        """The formula of `tree` or, unless it is `wanted`, of its negation."""
        if depth > _DEEPEST:
            raise self._error(f"is nested more than {_DEEPEST} deep", tree.meta.start_pos)

        def read(part: Any, wanted: bool = wanted) -> Formula:
            return self._read(builder, part, wanted, depth + 1)

        parts: list[Any] = tree.children
        match tree.data:
            case "true" | "false":
                return TRUE if (tree.data == "true") == wanted else FALSE
            case "label":
                return just(Literal(self._bit(parts[0]), wanted))
            case "negated":
                return read(parts[0], not wanted)
            case "implies":
                return builder.join([read(parts[0], not wanted), read(parts[1])], conjunction=not wanted)
            case "both" | "either":
                return builder.join(map(read, parts), conjunction=(tree.data == "both") == wanted)
            case "until":
                return just(Until(wanted, read(parts[0]), read(parts[3]), *self._bounds(parts[2])))
        strong, bounds = (parts[0] != "G") == wanted, (1, 1) if parts[0] == "X" else self._bounds(parts[1])
        left, right = TRUE if strong else FALSE, read(parts[-1])
        # `F[5,9] true` only asks how long the trace is. Without its upper bound it is seen to imply `F[4,4] true`.
        return just(Until(strong, left, right, *bounds[: 1 if left == right else 2]))

    def _bit(self, token: Token) -> int:
        if (name := token[1:-1] if token.type == "QUOTED" else str(token)) not in self.labels:
            self.labels.append(name)
        if len(self.labels) > _MOST_LABELS:
            raise self._error(f"names more than {_MOST_LABELS} labels", token.start_pos or 0)
        return self.labels.index(name)

    def _bounds(self, tree: Any) -> tuple[int, ...]:
        bounds = () if tree is None else tuple(map(int, tree.children))
        if bounds != tuple(sorted(bounds)):
            raise self._error("has a lower bound above its upper one", tree.meta.start_pos)
        return bounds

    def letter(self, labels: Collection[str]) -> int:
        """The automaton's letter for a step with these labels."""
        return sum(1 << bit for bit, name in enumerate(self.labels) if name in labels)

    def broken_at(self, trace: Iterable[Collection[str]]) -> int | None:
        """The index of the step that is charged in a whole trace of label sets, or None if the rule holds."""
        table, state, index = self.automaton.table, START, None
        for index, labels in enumerate(trace):
            if (state := table[state, self.letter(label_set(labels, "The trace"))]) == BROKEN:
                return index
        return index if table[state, self.automaton.end] == BROKEN else None

    @property
    def described_as(self) -> dict[str, str]:
        return {"rule": self.formula}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and other.formula == self.formula

    def __hash__(self) -> int:
        return hash(self.formula)

    def __repr__(self) -> str:
        return f"Rule({self.formula!r})"
