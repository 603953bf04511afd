import pytest


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def short_stretches(monkeypatch):
    """Makes a small file take many stretches, as a large one does."""
    monkeypatch.setattr("matfuse.io.lines.STRETCH_BYTES", 397)
    monkeypatch.setattr("matfuse.io.formats.csv.ROWS_AT_A_TIME", 1)
    monkeypatch.setattr("matfuse.io.printing.CELLS_AT_A_TIME", 113)
    monkeypatch.setattr("matfuse.io.formats.npy.CELLS_AT_A_TIME", 113)
    monkeypatch.setattr("os.fsync", lambda _: None)  # these tests write often


@pytest.fixture(params=["narrow", "wide"])
def either_parser(request, monkeypatch):
    """Makes every CSV file count as one of very many columns, or leaves it."""
    if request.param == "wide":
        monkeypatch.setattr("matfuse.io.formats.csv.dialect.MOST_COLUMNS_PARSED_APART", 1)
