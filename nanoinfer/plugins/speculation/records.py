"""What the pacer remembers: how guesses have fared, and how long steps have really taken."""

from dataclasses import dataclass


@dataclass
class Record:
    """How the guesses that were checked have fared. Each makes the earlier ones count for less."""

    memory: float
    right: float = 0
    checked: float = 0

    def add(self, right: bool) -> None:
        self.right = self.memory * self.right + right
        self.checked = self.memory * self.checked + 1

    def chance(self, prior: float) -> float:
        """A short record says little, so the `prior` counts as three guesses."""
        return (self.right + 3 * prior) / (self.checked + 3)


@dataclass
class Overruns:
    """Real time over forecast time, for steps with drafts and for steps without.

    The forecasts come from a few dummy passes, with no text to attend to. If real steps with
    drafts overrun theirs by more than plain steps do, drafts are dearer than we thought.
    """

    plain: float = 1
    drafted: float = 1

    def add(self, overrun: float, had_drafts: bool) -> None:
        """One step moves an average only so far, as the machine may just have been busy."""
        if had_drafts:
            self.drafted += 0.2 * (min(overrun, 2 * self.drafted) - self.drafted)
        else:
            self.plain += 0.2 * (min(overrun, 2 * self.plain) - self.plain)
            self.drafted += 0.01 * (self.plain - self.drafted)  # old news fades

    @property
    def correction(self) -> float:
        return max(1, self.drafted / self.plain)
