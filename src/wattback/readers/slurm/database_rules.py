"""What slurmdbd's own settings keep from us: others' records, and those that it has purged."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta

PURGE_SETTINGS = {
    "jobs": "PurgeJobAfter",
    "node events": "PurgeEventAfter",
    "reservations": "PurgeResvAfter",
    "steps": "PurgeStepAfter",
}


def read_settings(text: str) -> dict[str, str]:
    """Return the `Name = value` lines of `show config`."""
    pairs = (line.partition("=") for line in text.splitlines())
    return {name.strip(): value.strip() for name, equals, value in pairs if equals}


def database_settings(text: str) -> dict[str, str]:
    """Return slurmdbd.conf's part of `sacctmgr show config`, which prints slurm.conf's first."""
    return read_settings(text.partition("SlurmDBD configuration")[2])


def private_data(settings: Mapping[str, str]) -> set[str]:
    """Return the kinds of record that only operators may see in full, such as `jobs`."""
    return set(re.findall(r"\w+", settings.get("PrivateData", "").lower()))


def kept_since(setting: str, now: datetime) -> datetime | None:
    """Return the time before which a setting such as `2 months` purges; None if it never does.

    slurmdbd counts back from the start of the current hour, day or month on its own clock, which
    is taken to be in this host's zone. `now` is that clock's time, without a zone.
    """
    found = re.match(r"(\d{1,5}) ?(hour|day|month)", setting)
    if not found:
        return None
    count, unit = int(found[1]), found[2]
    hour = now.replace(minute=0, second=0, microsecond=0)
    if unit == "hour":
        cutoff = hour - timedelta(hours=count)
    elif unit == "day":
        cutoff = hour.replace(hour=0) - timedelta(days=count)
    else:
        year, month = divmod(now.year * 12 + now.month - 1 - count, 12)
        cutoff = datetime(max(year, 1971), month + 1, 1)
    return cutoff.astimezone()
