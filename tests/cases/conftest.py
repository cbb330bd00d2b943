import pytest


@pytest.fixture(autouse=True)
def _over_ssh_in_a_scratch_folder(tmp_path, monkeypatch):
    """So that no test touches the clipboard or the files of whoever runs it."""
    monkeypatch.setenv("SSH_TTY", "/dev/pts/1")
    monkeypatch.chdir(tmp_path)
