"""The reader of `sacctmgr`'s associations and QOS."""

from pathlib import Path

import pytest

from tests.support import slurm_cluster
from wattback import InputError
from wattback.readers.slurm import limits
from wattback.readers.slurm.limits import Cap

QOS = """\
Name|GrpTRES|MaxJobsPU|MaxTRESPA
Long|cpu=2K,mem=1.50T,gres/gpu=8|10|node=4,mem=2048
free|||
"""
LONG = {
    Cap("group", "cpus", 2_048),
    Cap("group", "memory", 1_536),
    Cap("group", "gpus", 8),
    Cap("user", "jobs", 10),
    Cap("account", "nodes", 4),
    Cap("account", "memory", 2),
}


@pytest.fixture
def stated(write, tmp_path):
    return lambda text: limits.read([str(write("limits.txt", text))], tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        QOS,
        QOS.replace("\n", "|\r\n"),  # as `sacctmgr -p` ends its lines
        "Our limits\n\n" + QOS.upper().replace("|", ";") + ";;;\n",
        'Name,GrpTRES,MaxJobsPU,MaxTRESPA\nlong,"cpu=2048,mem=1536G,gres/gpu=8",10,"node=4,mem=2G"\n'
        "free,,,\n",
        "Account|User|MaxJobs\nlab|ann|\n" + QOS,
    ],
)
def test_each_spelling_gives_the_same_limits(stated, text):
    assert {name: set(caps) for name, caps in stated(text).qos.items()} == {
        "long": LONG,
        "free": set(),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("   Name  GrpTRES MaxJobsPU\n------ ------- ------\n  long cpu=20+ 10\n", "no header"),
        ("Name|MaxJobsPU\nlong|many\n", "line 2: the limit 'many' is not a count"),
        ("Name|MaxJobsPU\nlong|1.500\n", "line 2: the limit '1.500' is not a count"),
        ("Name|MaxJobsPU\n|15\n", "line 2: limits with no account or name"),
        ("Name|GrpTRES|MaxJobsPU\nlong|cpu=4\n", "line 2: 2 values under a header of 3"),
        ("", "no header"),
    ],
)
def test_what_cannot_be_read_is_refused(stated, text, cause):
    with pytest.raises(InputError, match=cause):
        stated(text)


def test_the_manual_prints_the_commands_that_are_tested():
    docs = next(p for p in Path(__file__).parents if (p / "docs").is_dir()) / "docs"
    manual = (docs / "replay.md").read_text().replace("\\\n  ", "")
    assert limits.ASSOC_COMMAND in manual and limits.QOS_COMMAND in manual


@pytest.mark.real
@pytest.mark.parametrize("release", slurm_cluster.RELEASES)
def test_real_output(stated, release):
    if not slurm_cluster.can_start(release):
        pytest.skip("needs root, Slurm and MariaDB: run `make test-real`")
    changes = (
        "add qos long MaxJobsPU=10 MaxTRESPU=cpu=2000,mem=1536G MaxJobsPA=30 GrpJobs=50",
        "add account lab GrpTRES=node=4",
        "add account team parent=lab MaxJobs=3",
        "add user daemon account=team QOS=normal,long DefaultQOS=long",
    )
    with slurm_cluster.running_cluster(release, {"cn1": ""}) as slurm:
        for change in changes:
            slurm.run("sacctmgr", "-i", *change.split())
        printed = [slurm.run(*each.split()) for each in (limits.ASSOC_COMMAND, limits.QOS_COMMAND)]
        default = [slurm.run("sacctmgr", "-P", "show", table) for table in ("assoc", "qos")]
    for found in (stated("".join(default)), stated("".join(printed))):
        by_name = {(each.account, each.user): each for each in found.associations}
        assert by_name["lab", ""].caps == (Cap("group", "nodes", 4),)
        assert by_name["team", "daemon"].caps == (Cap("user", "jobs", 3),)
        assert by_name["team", "daemon"].qos == "long"
        assert set(found.qos["long"]) == {
            Cap("group", "jobs", 50),
            Cap("user", "jobs", 10),
            Cap("user", "cpus", 2_000),
            Cap("user", "memory", 1_536),
            Cap("account", "jobs", 30),
        }
    assert by_name["team", ""].parent == "lab"
