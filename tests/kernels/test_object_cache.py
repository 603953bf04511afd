import pytest

from matfuse.backends.cpu.object_cache import cached


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MATFUSE_CACHE", str(tmp_path))
    return tmp_path / "kernels"


def test_code_is_made_once_for_each_key(folder):
    assert [cached("a", lambda: b"1"), cached("a", lambda: b"2"), cached("b", lambda: b"3")] == [
        b"1",
        b"1",
        b"3",
    ]
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(folder, damage):
    cached("a", lambda: b"old code")
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [cached("a", lambda: b"new"), cached("a", lambda: b"newer")] == [b"new", b"new"]


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert [cached("a", lambda: b"1"), cached("a", lambda: b"2")] == [b"1", b"2"]
    assert not list(folder.iterdir())


def test_it_can_be_turned_off(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MATFUSE_CACHE", "off")
    assert [cached("a", lambda: b"1"), cached("a", lambda: b"2")] == [b"1", b"2"]
    assert not list(tmp_path.iterdir())
