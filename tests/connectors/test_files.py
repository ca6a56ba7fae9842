import codecs
import gzip
import os
import random
from contextlib import closing
from pathlib import Path

import pytest

from connectors import files
from connectors.files import Bookmark, LineReader
from connectors.sinks import Sink

LIMIT = 50


def reader_of(path):
    return closing(LineReader(path, LIMIT, is_whole=lambda line: line.endswith(b"}")))


def read_on(path, bookmark, count=10**6):
    with reader_of(path) as reader:
        assert reader.resume(bookmark)
        lines = reader.peek(count)
        reader.consume(len(lines))
        return lines, reader.bookmark


@pytest.mark.parametrize("name", ["events.jsonl", "events.jsonl.gz"])
@pytest.mark.parametrize("seed", range(4))
def test_a_file_that_grows_by_any_pieces_gives_each_line_once(tmp_path, monkeypatch, name, seed):
    monkeypatch.setattr(files, "CHUNK_BYTES", 17)
    rng = random.Random(seed)
    lines = [b"{%d%s}" % (n, b"x" * rng.choice([0, 5, 30, 200])) if n % 9 else b"" for n in range(1, 60)]
    content = codecs.BOM_UTF8 + b"".join(line + rng.choice([b"\n", b"\r\n"]) for line in lines)
    path, bookmark, seen = tmp_path / name, Bookmark(), []
    while content:
        size = rng.randrange(1, 40)
        with (gzip.open if name.endswith("gz") else open)(path, "ab") as file:
            file.write(content[:size])
        content = content[size:]
        found, bookmark = read_on(path, bookmark, rng.randrange(4) if content else 100)
        seen += found
    assert [line.strip()[: LIMIT + 1] for line in seen] == [line[: LIMIT + 1] for line in lines]
    assert bookmark.lines == len(lines)


def test_a_huge_line_is_never_held_whole(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_bytes(b"x" * (5 * files.CHUNK_BYTES) + b"\n{}\n")
    (huge, after), bookmark = read_on(path, Bookmark())
    assert LIMIT < len(huge) < 2 * files.CHUNK_BYTES and after == b"{}\n"
    assert bookmark.offset == path.stat().st_size


@pytest.mark.parametrize("now", [b"", b"{1}\n", b"{9}\n{2}\n{3}\n", b"{1}\n{0}\n{2}\n"])
def test_a_truncated_or_replaced_file_does_not_resume(tmp_path, now):
    path = tmp_path / "events.jsonl"
    path.write_bytes(b"{1}\n{2}\n")
    _, bookmark = read_on(path, Bookmark())
    path.write_bytes(now)
    with reader_of(path) as reader:
        assert not reader.resume(bookmark)
        assert b"".join(reader.peek(9)) == now


def test_a_cut_gzip_file_is_named(tmp_path):
    path = tmp_path / "events.jsonl.gz"
    path.write_bytes(gzip.compress(b"{1}\n" * 100)[:-10])
    with pytest.raises(OSError, match=r"events\.jsonl\.gz is not a whole gzip file"):
        read_on(path, Bookmark())


def test_a_pipe_gives_what_has_come_without_waiting_for_more():
    reading, writing = os.pipe()
    with reader_of(Path(f"/dev/fd/{reading}")) as reader:
        os.write(writing, b"{1}\n{2")
        assert (reader.peek(9), reader.at_end) == ([b"{1}\n"], False)
        os.close(writing)
        assert (reader.peek(9), reader.at_end) == ([b"{1}\n", b"{2"], True)
    os.close(reading)


@pytest.mark.parametrize(
    ("now", "progress"),
    [(b"a\n", 0), (b"a\nb", 1), (b"a\nb\nc\n", 4), (b"", None), (b"z\nb", None), (b"a\nz", None)],
)
def test_an_interrupted_append_is_measured_only_in_the_same_file(tmp_path, now, progress):
    path = tmp_path / "out"
    with closing(Sink(path)) as sink:
        sink.append(b"a\n")
        before = sink.ending()
    path.write_bytes(now)
    with closing(Sink(path)) as sink:
        assert sink.progress_of(b"b\nc\n", before) == progress
