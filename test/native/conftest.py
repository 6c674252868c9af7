import pytest

pytest.register_assert_rewrite("damage", "checks", "harness")


@pytest.fixture(autouse=True)
def _own_state_directory(tmp_path_factory, monkeypatch):
    """Keeps the tests' verdicts out of the user's."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
