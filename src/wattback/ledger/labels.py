"""The labels that stand for names, such as `user-3`, and their use in columns and sentences."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from wattback.core import limits
from wattback.history.hostlist import fold
from wattback.ledger.own_words import Word, is_figure, words_of

NODE, JOB_ID, TEXT = "node", "id", "text"
_NUMERIC_ID = r"^[_+.]?\d+([_+.]\d+)*$"  # also an array's task, or a step
# Jobs are often called `run` or `true`, and those words must stay in our sentences.
_PROPER_NAMES = ("user", "account", "queue", "cluster", "name", "kind", NODE)
_WORDS_IN_A_NAME = 6
_RANGE = r"\d{1,18}(?:-\d{1,18})?"
_BRACKET = re.compile(rf"\[({_RANGE}(?:,{_RANGE})*)\]")
_HOST = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")


class Labels:
    """Numbers each kind of name in the order in which it is added."""

    def __init__(self) -> None:
        self._names: dict[str, pa.Array] = {}
        self._known: dict[str, dict[str, str]] = {}  # of the names that `look_up` found, by kind
        self._others: dict[str, str] = {}

    def add(self, kind: str, columns: Iterable[pa.Array]) -> None:
        """Give a label to each name in these columns of text."""
        earlier = [self._names[kind]] if kind in self._names else []
        names = pc.unique(pa.chunked_array([*earlier, *columns], pa.string())).drop_null()
        self._names[kind] = names.filter(pc.invert(_stays(kind, names)))

    def column(self, kind: str, column: pa.Array) -> pa.Array:
        """Return the labels of a column that was added."""
        return pc.if_else(_stays(kind, column), column, self._labels(kind, column))

    def look_up(self, texts: Iterable[str]) -> None:
        """Find the added names that these texts may quote. A log can hold millions of others."""
        quoted = list({part for text in texts for part in _possible_names(text)})
        for kind in self._names:
            labels = self._labels(kind, pa.array(quoted, pa.string())).to_pylist()
            self._known[kind] = {n: label for n, label in zip(quoted, labels, strict=True) if label}

    def is_name(self, text: str) -> bool:
        """Return whether a text that was looked up is a name, even if it is a word of ours too."""
        if text.isalpha():
            return any(text in self._known.get(kind, ()) for kind in _PROPER_NAMES)
        return any(text in known for known in self._known.values())

    def label(self, text: str, kind: str | None = None) -> str:
        """Return the label of a text that was looked up, as a name of this `kind` if it is one."""
        if not text or (kind == JOB_ID and re.fullmatch(_NUMERIC_ID, text)):
            return text
        nodes = self._known.get(NODE, {})
        members = hosts(text)
        if kind in (NODE, None) and members and all(member in nodes for member in members):
            return fold([nodes[member] for member in members])
        for known in (self._known.get(kind or "", {}), *self._known.values()):
            if text in known:
                return known[text]
        taken = len(self._names.get(TEXT, ())) + len(self._others)
        return self._others.setdefault(text, f"{TEXT}-{taken + 1}")

    def sentence(self, text: str) -> str:
        """Return a text that was looked up, with a label for each part that is not ours."""
        pieces, done = [], 0
        for start, end in self._foreign_spans(text, words_of(text)):
            pieces += [text[done:start], self.label(text[start:end])]
            done = end
        return "".join([*pieces, text[done:]])

    def _foreign_spans(self, text: str, words: Sequence[Word]) -> Iterator[tuple[int, int]]:
        place = 0
        while place < len(words):
            word = words[place]
            size = self._name_length(text, words, place) or int(not word.own)
            if size:
                yield word.start, words[place + size - 1].end
            place += size or 1

    def _name_length(self, text: str, words: Sequence[Word], place: int) -> int:
        """Return how many words from this place on make a name, though each may be ours too."""
        first = words[place]
        counted = place > 0 and is_figure(words[place - 1].text) and first.own  # as in "3 jobs"
        for size in range(min(_WORDS_IN_A_NAME, len(words) - place), 0, -1):
            span = words[place : place + size]
            if size == 1 and counted:
                continue
            ours = all(word.in_phrase or is_figure(word.text) for word in span)
            if not ours and self.is_name(text[first.start : span[-1].end]):
                return size
        return 0

    def _labels(self, kind: str, column: pa.Array) -> pa.Array:
        numbers = pc.add(pc.index_in(column, self._names[kind]), 1).cast(pa.string())
        return pc.binary_join_element_wise(kind, numbers, "-")


def _stays(kind: str, column: pa.Array) -> pa.Array:
    """Return which cells need no label: empty ones, and numeric job ids."""
    if kind == JOB_ID:
        return pc.match_substring_regex(column, f"^$|{_NUMERIC_ID}")
    return pc.equal(column, "")


def _possible_names(text: str) -> Iterator[str]:
    """Yield each host, and each short run of words, that could be a name quoted in the text."""
    yield text
    yield from hosts(text)
    words = words_of(text)
    for place, first in enumerate(words):
        if not is_figure(first.text):
            yield from hosts(first.text)
            for last in words[place : place + _WORDS_IN_A_NAME]:
                yield text[first.start : last.end]


def hosts(text: str) -> list[str]:
    """Return the names in a host list such as `cn[01-04],gpu1`; none if it is too long or prose."""
    if re.search(r"\s", text):
        return []
    names: list[str] = []
    for host in _HOST.findall(text):
        parts = _BRACKET.split(host)  # fixed text and the insides of brackets, in turn
        brackets = [[_bounds(item) for item in part.split(",")] for part in parts[1::2]]
        size = math.prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets)
        if not size or len(names) + size > limits.HOSTS_IN_A_LIST:
            return []
        choices = [[part] for part in parts]
        choices[1::2] = [
            [f"{number:0{width}}" for numbers, width in ranges for number in numbers]
            for ranges in brackets
        ]
        names += map("".join, product(*choices))
    return names


def _bounds(item: str) -> tuple[range, int]:
    """Return the numbers of a range such as `01-04`, and the width that they are padded to."""
    first, _, last = item.partition("-")
    return range(int(first), int(last or first) + 1), len(first)
