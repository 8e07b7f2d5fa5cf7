"""What a History's formats imply, given only their names, as a store keeps them."""

import pytest

from wattback.history import traits
from wattback.history.history import FileRead, Origin
from wattback.readers.formats import FORMATS


def traits_of(*formats):
    return Origin(tuple(FileRead("log", name, 1) for name in formats)).traits


@pytest.mark.parametrize(
    ("formats", "schedulers"),
    [
        (["jobs", "outages"], ()),
        (["jobs", "sinfo"], ("slurm",)),
        (["slurm-events", "sacct"], ("slurm",)),
        (["prometheus", "pbs", "kubernetes"], ("kubernetes", "pbs")),
    ],
)
def test_schedulers_come_in_the_order_of_the_files(formats, schedulers):
    assert traits_of(*formats).schedulers == schedulers


def test_a_trait_of_one_file_holds_for_the_history():
    assert not traits_of("jobs", "scontrol").may_omit_gpus
    assert traits_of("jobs", "scontrol", "sacct").may_omit_gpus


def test_a_plug_in_takes_its_scheduler_from_its_name_but_not_the_rules_of_a_log():
    assert traits_of("pbs-reports") == traits.Traits(("pbs",))


def test_every_name_with_traits_is_a_format():
    assert traits._BY_NAME.keys() <= {"prometheus", *(format_.name for format_ in FORMATS)}
