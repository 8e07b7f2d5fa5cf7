"""Server processors, and how to recognise them in the names that sites and tools give them."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple


class Chip(NamedTuple):
    """One model of processor, with its thermal design power."""

    model: str
    cores: int
    tdp_w: float


@dataclass(frozen=True, eq=False)
class Generation:
    """A family of chips that share a design. `processors.toml` explains the fields."""

    name: str
    brand: str
    words: list[str]
    numbers: str
    cpuid: list[str]
    sockets: int
    chips: dict[str, Chip]  # by their model in capitals and without marks


class Processor(NamedTuple):
    """What a name tells of a node's processors: their generation, and perhaps the very chip."""

    generation: Generation
    chip: Chip | None = None

    @property
    def name(self) -> str:
        """The name to store and to show, which `recognise` reads back."""
        return f"{self.generation.brand} {self.chip.model}" if self.chip else self.generation.name

    @property
    def most_sockets(self) -> int:
        """The most such chips that a node can have. The model number often says so."""
        model = self.chip.model if self.chip else ""
        if re.fullmatch(r"E5-1.*|\d{4}U", model) or re.fullmatch(r"EPYC \d+P.?", self.name):
            return 1
        if re.fullmatch(r"E5-4.*|E7-.*|\d{4}HL?", model):
            return 8
        return 2 if re.fullmatch(r"[34]\d{3}.*|\d{4}R", model) else self.generation.sockets


_LONGEST_NAME = 200  # characters; what lies beyond is not read
_BRANDS = {
    "Xeon": "xeon|platinum|gold|silver|bronze",
    "EPYC": "epyc",
    "Opteron": "opteron",
    "Altra": "altra|ampere",
}
# Trade marks, clock rates, and counts of cores or sockets, none of which is a model number.
_NOISE = re.compile(
    r"\((r|tm)\)|[®™]|[\d.]+ ?[gm]hz|\b\d+[ -]?(cores?|bit)\b|^\s*(\d ?[x×*](?!\d{4}\b)|dual\b)"
)
# These are often run together with the number, as in `intelgold6248`.
_FILLERS = re.compile("|".join([*_BRANDS.values(), "intel|amd|processor|cpu|sku|model|type|max"]))
_MODEL_NUMBER = re.compile(
    r"\b(e[357] ?\d{4}[a-uw]?( ?v\d)?|[qm]\d{2,3} \d\d|[delx] ?\d{4}[a-z]{0,3}"
    r"|\d\w\w\d( ?[ehs]e|[a-z]{0,2}))\b"
)


@cache
def generations() -> tuple[Generation, ...]:
    """Return every generation, oldest first."""
    text = files(__package__).joinpath("processors.toml").read_text(encoding="utf-8")
    return tuple(
        Generation(**entry | {"chips": {_bare(row[0]): Chip(*row) for row in entry["chips"]}})
        for entry in tomllib.loads(text)["generations"]
    )


@lru_cache(maxsize=4096)
def recognise(name: str | None) -> Processor | None:
    """Return the processor that a name stands for, or None.

    The name may be the kernel's (`Intel(R) Xeon(R) Gold 6248R CPU @ 3.00GHz`), a short form
    (`epyc7763`), or a generation's (`cascade_lake`, `zen3`). A chip that is not listed, such as a
    cloud's own, is placed in its generation by its number.
    """
    if not name:
        return None
    text = re.sub(r"[\W_]+", " ", _NOISE.sub(" ", name[:_LONGEST_NAME].lower())).strip()
    named, text = _without_generation(text)
    brands = [brand for brand, words in _BRANDS.items() if re.search(words, text)]
    if named:
        brands.append(named.brand)
    text = _FILLERS.sub(" ", text).strip()
    # With no brand, a number must be the whole name: `mem 6144` and `rtx 6240` are no processors.
    number = _MODEL_NUMBER.search(text) if brands else _MODEL_NUMBER.fullmatch(text)
    if number and (found := _by_number(_bare(number[0]), brands)):
        return found
    if named and len(named.chips) == 1:
        return Processor(named, next(iter(named.chips.values())))
    return Processor(named) if named else None


def best_of(names: Iterable[str]) -> str | None:
    """Return the name of the processor that a node's features tell most about, or None.

    A chip beats a generation. The newest beats older ones, which sites list for compatibility.
    """
    found = [processor for name in names if (processor := recognise(name))]
    if not found:
        return None
    return max(found, key=lambda one: (bool(one.chip), generations().index(one.generation))).name


def in_features(features: str) -> str | None:
    """Return the name of the processor among Slurm's features, such as `ib,zen3,epyc7763`."""
    return best_of(features.split(","))


def by_cpuid(vendor: str, family: str, model: str) -> str | None:
    """Return the name of the generation with these CPUID values, in decimal, or None."""
    maker = vendor.lower().removeprefix("genuine").removeprefix("authentic")
    wanted = {f"{maker} {family}", f"{maker} {family} {model}"}
    return next((one.name for one in generations() if wanted.intersection(one.cpuid)), None)


def _bare(model: str) -> str:
    return re.sub(r"[^A-Z0-9]", "", model.upper())


@cache
def _generation_patterns() -> list[tuple[re.Pattern[str], Generation]]:
    """Return a pattern for each word of each generation, longest first. Spaces may fall within."""
    words = [(word, generation) for generation in generations() for word in generation.words]
    words.sort(key=lambda pair: -len(pair[0]))
    before, after = r"(?:\b|(?<=intel)|(?<=xeon)|(?<=amd)|(?<=epyc))", r"(?![a-z])"
    return [(re.compile(before + " ?".join(word) + after), one) for word, one in words]


def _without_generation(text: str) -> tuple[Generation | None, str]:
    """Return the generation that the text names, if any, and the rest of the text."""
    for generation in generations():
        if _bare(text) == _bare(generation.name):
            return generation, ""
    for pattern, generation in _generation_patterns():
        if pattern.search(text):
            return generation, pattern.sub(" ", text)
    return None, text


def _by_number(number: str, brands: list[str]) -> Processor | None:
    """Return the chip with this model number, or else the generation of such numbers."""
    candidates = [one for one in generations() if not brands or one.brand in brands]
    # Some Opterons have the numbers of later Xeons, which are likelier. Of the suffixes that are
    # not listed, these mean only more memory or a single socket.
    for model in (number, re.sub(r"(?<=\d)[MP]$", "", number)):
        for generation in reversed(candidates):
            if model in generation.chips:
                return Processor(generation, generation.chips[model])
    if not brands and not re.fullmatch(r"E[357]\d{4}.*", number):
        return None
    return next((Processor(one) for one in candidates if re.fullmatch(one.numbers, number)), None)
