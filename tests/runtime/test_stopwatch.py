import pytest

from tensorplan.runtime import stopwatch


class Engine:
    """Its threads spin for a while after each call, on a clock that only sleeping moves."""

    def __init__(self, spin_s):
        self.spin_s, self.left_s, self.cpu_s = spin_s, 0, 0

    def run(self):
        self.left_s = self.spin_s

    def sleep(self, seconds):
        spun = min(seconds, self.left_s)
        self.cpu_s, self.left_s = self.cpu_s + spun, self.left_s - spun


@pytest.mark.parametrize(("spin_s", "is_quiet"), [(0.005, True), (0.07, True), (1e9, False)])
def test_a_turn_waits_for_spinning_threads_but_not_for_ever(spin_s, is_quiet, monkeypatch):
    engine, met = Engine(spin_s), set()
    monkeypatch.setattr(stopwatch, "sleep", engine.sleep)
    monkeypatch.setattr(stopwatch, "process_time", lambda: engine.cpu_s)
    stopwatch.in_turns([engine.run, lambda: met.add(engine.left_s == 0)], 0, 2, is_warm=True)
    assert met == {is_quiet}
