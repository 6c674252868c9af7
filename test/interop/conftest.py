import pytest

pytest.register_assert_rewrite("damage", "harness")


@pytest.fixture(autouse=True)
def _own_state_directory(tmp_path_factory, monkeypatch):
    """Keeps the tests' verdicts out of the user's, and the user's settings out of the tests."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    monkeypatch.delenv("CKPTOP_STATE_DIR", raising=False)
    monkeypatch.delenv("CKPTOP_SETTINGS", raising=False)
