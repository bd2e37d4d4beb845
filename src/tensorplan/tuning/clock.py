"""The time that a search has, and its progress."""

from time import monotonic

from tensorplan.tuning.candidates import SearchOptions


class OutOfTime(Exception):
    """The search must end now if it is to end in time."""


class Clock:
    def __init__(self, options: SearchOptions) -> None:
        self.seconds, self._show, self._start = options.seconds, options.show, monotonic()
        self.longest_s = 0.0  # that a candidate has taken
        self.reserved_s = 0.0  # for checking the best on the held-out samples
        self.best = ""  # what to say of the best candidate so far

    @property
    def spent_s(self) -> float:
        return monotonic() - self._start

    @property
    def left_s(self) -> float:
        """Seconds left for the search, with time set aside for the final timing."""
        return self.seconds - self.spent_s - self.longest_s / 2 - self.reserved_s

    def announce(self, step: str, needed_s: float = 0) -> None:
        """Shows the next step, or raises OutOfTime."""
        if self.left_s < needed_s:
            raise OutOfTime
        self.show(step)

    def show(self, step: str) -> None:
        self._show(step + self.best, min(self.spent_s / self.seconds, 1))
