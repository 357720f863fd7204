import pytest

from aicli_core.api import locked


def test_a_lock_has_one_holder_at_a_time(tmp_path):
    lock = tmp_path / "lock"
    with locked(lock), pytest.raises(TimeoutError), locked(lock, timeout=0.05):
        pass
    with locked(lock, timeout=0):
        assert lock.exists()
