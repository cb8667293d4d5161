import pytest

from recordings import read
from recordings.formats.text import body, rows


@pytest.fixture(scope="module")
def read_text_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "export.csv"

    def read_text_table(text, encoding="utf-8", **options):
        path.write_bytes(text.encode(encoding))
        return read(path, **options)

    return read_text_table


@pytest.fixture(params=["interpreted", "streamed"])
def each_parser(request, monkeypatch):
    """Run as for a small file, and as for a large one: compiled, in chunks and spooled."""
    is_streamed = request.param == "streamed"
    monkeypatch.setattr(rows, "_remaining_budget", 0 if is_streamed else 1 << 40)
    if is_streamed:
        monkeypatch.setattr(rows, "CHUNK_LENGTH", 300)
        monkeypatch.setattr(body, "MAX_BUFFERED_VALUES", 40)
