"""Servers that cluster.toml can name as `model`, each with one published power curve."""

import math
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Server:
    """The measured power curve of a server, and where it was published."""

    description: str
    watts: tuple[float, ...]  # at even steps of load, from idle to full
    source: str
    cores: int


def _spec(description: str, cores: int, published: str, *watts: float) -> Server:
    return Server(description, watts, f"SPECpower_ssj2008 result published {published}", cores)


# fmt: off
# For each core count, the result nearest the median of those published from 2007 to 2022.
_TYPICAL = {
    "x3250-m3": _spec("IBM x3250 M3, Xeon X3470", 4, "2009-11-18",
        41.6, 46.7, 52.3, 57.9, 65.4, 73.0, 80.7, 89.5, 99.6, 105, 113),
    "proliant-dl180-g5": _spec("HP ProLiant DL180 G5, Xeon L5420", 8, "2008-05-21",
        106, 117, 127, 137, 146, 156, 164, 172, 178, 184, 189),
    "express5800-r120b": _spec("NEC Express5800/R120b-2, Xeon X5670", 12, "2010-08-25",
        74.5, 113, 127, 139, 153, 167, 182, 197, 215, 231, 249),
    "poweredge-r620": _spec("Dell PowerEdge R620, Xeon E5-2660", 16, "2012-04-04",
        56.1, 78.6, 89.0, 99.4, 119, 129, 144, 166, 191, 218, 258),
    "gateway-gr385": _spec("Acer Gateway GR385 F1, Opteron 6176", 24, "2011-05-05",
        97.3, 144, 161, 175, 193, 215, 237, 252, 268, 282, 295),
    "poweredge-t630": _spec("Dell PowerEdge T630, Xeon E5-2699 v3", 36, "2015-03-18",
        48.1, 89.6, 108, 126, 142, 157, 172, 191, 217, 247, 273),
    "fusionserver-5288-v5": _spec("Huawei FusionServer 5288 V5, Xeon 8280", 56, "2019-04-02",
        51.5, 119, 142, 165, 188, 194, 236, 256, 283, 336, 422),
    "quantagrid-d53xq": _spec("QuantaGrid D53XQ-2U, Xeon 8380", 80, "2021-07-19",
        123, 187, 219, 246, 272, 305, 346, 398, 534, 592, 630),
    "rs700a-e9": _spec("ASUS RS700A-E9-RS4V2, EPYC 7742", 128, "2020-04-08",
        92.9, 199, 222, 250, 270, 307, 325, 362, 377, 410, 425),
}
SERVERS: Mapping[str, Server] = {
    **_TYPICAL,
    # These stand in for the three platforms of Google's 2011 trace, as in Pruthvin R.,
    # "Failure-related energy waste in wide-range cloud environment".
    "proliant-dl365-g5": _spec("HP ProLiant DL365 G5, Opteron 2384", 8, "2009-01-14",
        144, 152, 173, 190, 200, 211, 222, 233, 245, 256, 268),
    "primergy-rx200-s7": _spec("Fujitsu PRIMERGY RX200 S7, Xeon E5-2660", 16, "2012-04-25",
        58.6, 85.6, 94.7, 104, 113, 125, 141, 163, 193, 227, 257),
    "1022g-ntf": _spec("Supermicro 1022G-NTF, Opteron 6262 HE", 32, "2011-11-16",
        70.3, 99.0, 115, 130, 143, 156, 169, 182, 193, 203, 213),
}
# fmt: on

# At least four in five of those results are within these factors of the typical server for their
# core count, both idle and at full load.
OLDER_SERVER_UNCERTAINTY = (0.5, 2.1)
CURRENT_SINCE = 2022  # SPECpower results from this year on are of current servers


def older_server_for(cores: float) -> str:
    """Return the name of the typical server of 2007 to 2022 whose core count is nearest."""
    return min(_TYPICAL, key=lambda name: abs(math.log(_TYPICAL[name].cores / cores)))
