"""A file's text, however it was saved, and wherever its blocks end."""

import gzip

import pytest

from wattback.core import limits
from wattback.core.errors import InputError
from wattback.readers import source
from wattback.readers.source import Source

LINES = ["title", "josé|1", "", "日本|2", "last"]


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "log").write_bytes(data)
        return Source(tmp_path / "log", "log")

    return save


@pytest.mark.parametrize("block_size", [1, 2, 7, 1000])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_head_lines_and_blocks_give_the_same_text(saved, monkeypatch, line_end, block_size):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_size)
    file = saved(gzip.compress(line_end.join(LINES).encode("utf-8-sig")))
    assert file.head == "\n".join(LINES)
    assert list(file.lines()) == list(enumerate(LINES, 1))
    below_title = [
        line
        for numbers, data in file.numbered_blocks(skip=1)
        for line in enumerate(data.decode().splitlines(), numbers.start)
    ]
    assert below_title == list(enumerate(LINES[1:], 2))


def test_each_stray_byte_becomes_one_character(saved):
    # The second word is two bytes of a three-byte character.
    file = saved(b"jos\xe9 \xe6\x97 end\xc3")
    assert file.head == "jos? ?? end?"
    assert list(file.blocks()) == [(1, b"jos? ?? end?")]


@pytest.mark.parametrize("read", [Source.lines, Source.blocks])
def test_an_endless_line_is_refused_with_its_number(saved, read):
    file = saved(b"a\nb\n" + b"c" * (source.BLOCK_BYTES + 2 * limits.LINE_BYTES))
    with pytest.raises(InputError, match="line 3: longer than"):
        list(read(file))
