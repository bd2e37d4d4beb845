import os
import time

import pytest

from tensorplan.isolation import CrashError, in_child


def test_a_crash_or_a_hang_is_an_error_and_the_next_call_works():
    with pytest.raises(CrashError, match="crashed"):
        in_child(os.abort)
    with pytest.raises(CrashError, match="took over"):
        in_child(time.sleep, 60, seconds=0.5)
    with pytest.raises(ZeroDivisionError):
        in_child(divmod, 1, 0)
    assert in_child(os.getpid) != os.getpid()
