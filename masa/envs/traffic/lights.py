"""One junction's lights, which no action can switch without a yellow or before the least green is over."""

from collections.abc import Sequence

from masa.envs.traffic.network import GREEN


class Lights:
    def __init__(self, greens: Sequence[str], yellow_seconds: int, least_green: int) -> None:
        self._greens, self._yellow_seconds, self._least_green = greens, yellow_seconds, least_green
        self.phase, self.age = 0, least_green
        """The phase that shows or comes next, and the seconds for which it has shown: negative during the yellow."""
        self.showing = greens[0]

    @property
    def free(self) -> bool:
        return self.age >= self._least_green

    def ask_for(self, phase: int) -> None:
        if self.free and phase != self.phase:
            pairs = zip(self._greens[self.phase], self._greens[phase], strict=True)
            # A link that stays green but loses its right of way is warned too.
            self.showing = "".join("y" if old in GREEN and new not in ("G", old) else old for old, new in pairs)
            self.phase, self.age = phase, -self._yellow_seconds

    def tick(self) -> str:
        """The colours of the next second."""
        if self.age >= 0:
            self.showing = self._greens[self.phase]
        self.age += 1
        return self.showing
