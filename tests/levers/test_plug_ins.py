"""A lever from another package, found by its entry point."""

import re
import sys
import tomllib

import pytest
from typer.main import get_command

import wattback
from tests.support.clusters import cluster, full, log
from tests.support.fake_cluster import FakeCluster
from tests.support.helpers import ROOT, at, cli_process, csv
from tests.support.reports import page_of
from wattback.cli.app import build
from wattback.cli.lever_options import lever_options
from wattback.levers import policy_file, registry
from wattback.levers.lever import LeverError, candidates_of
from wattback.levers.options import RESERVED
from wattback.policies import Rules

PACKAGE = ROOT / "examples/nights-lever"
CODE = (PACKAGE / "wattback_nights.py").read_text()
# A night takes a node from 100 W to 10 W for 6 hours. A stop (60 s) and a boot (300 s) draw 200 W.
NIGHT_KWH = (90 * (6 * 3600 - 60) - 100 * 360) / 3.6e6


@pytest.fixture
def install(write, monkeypatch):
    """Return a function that installs the example with this code, and gives its folder."""

    def run(code=CODE):
        project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
        ((group, points),) = project["entry-points"].items()
        info = "site/wattback_nights-1.0.dist-info"
        write(f"{info}/METADATA", "Metadata-Version: 2.1\nName: wattback-nights\nVersion: 1.0\n")
        write(f"{info}/entry_points.txt", f"[{group}]\nnights = {points['nights']}\n")
        folder = write("site/wattback_nights.py", code).parent
        monkeypatch.syspath_prepend(folder)
        registry.registry.cache_clear()
        return folder

    yield run
    sys.modules.pop("wattback_nights", None)
    registry.registry.cache_clear()


@pytest.fixture
def site(write):
    """One node is always busy for 20 days, and the other is always idle."""
    event = csv("node start end kind", ("n1", at(0), at(0), "maintenance"))
    options = {"cluster": write("c.toml", cluster(2)), "outages": write("events.csv", event)}
    return write("log.csv", log(full([1], 20))), options


def test_the_page_shows_the_example_as_it_is():
    assert CODE in (ROOT / "docs/writing-a-lever.md").read_text()


def test_it_is_an_option_of_replay(install, site, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(install()), prepend=":")
    source, options = site
    done = cli_process("replay", source, "--cluster", options["cluster"], "--nights-until", 6)
    assert "Empty nodes off at night would have saved" in done.stdout, done.stderr
    result = wattback.replay(source, **options, nights_until=6, until=at(480))
    assert result.change.saved_kwh == pytest.approx(20 * NIGHT_KWH, rel=0.01)
    assert "The night begins at midnight UTC." in result.assumptions
    with pytest.raises(wattback.InputError, match=r"--nights-until: .* 23"):
        wattback.replay(source, nights_until=24)


def test_it_reaches_the_plan_the_page_the_policy_file_and_the_live_loop(install, site, write):
    install()
    advice = wattback.advise(site[0], **site[1], scheduler="slurm")
    (action,) = (action for action in advice.actions if action.kind == "nights")
    assert action.saves_kwh == pytest.approx(8 * NIGHT_KWH, rel=0.01)
    assert action.title in page_of(advice) and action.summary in page_of(advice)
    file = write("policy.toml", advice.policy_file)
    nights = policy_file.load(file).policies[0]
    assert (type(nights).__name__, nights.until_hour) == ("Nights", 6)
    fake = FakeCluster()  # its clock starts at midnight
    with fake.loop(file.parent / "state", nights) as loop:
        fake.run(loop)
    assert len(fake.did("sleep")) == 3


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("import not_installed", "ModuleNotFoundError"),
        ("class O(Options):\n    hour: int\nLEVER.options = O", "hour needs a plain default"),
        ("LEVER = NightsLever", "an instance"),
        ("LEVER.kind = 'power'", "another lever has the kind power"),
        ("class O(Options):\n    pack: int = 0\nLEVER.options = O", "has the option pack"),
        ("class O(Options):\n    seed: int = 0\nLEVER.options = O", "has the option seed"),
    ],
)
def test_a_broken_lever_is_named_and_stops_no_other(install, write, fault, cause):
    install(f"{CODE}\n{fault}\n")
    levers, (warning,) = registry.registry()
    assert "plug-in nights" in warning and cause in warning
    assert "power" in [lever.kind for lever in levers] and "Nights" not in repr(levers)
    with pytest.raises(wattback.InputError, match="plug-in nights"):
        policy_file.load(write("policy.toml", '[[policies]]\nkind = "nights"'))


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("None", "must return a list of Candidates"),
        ("{}['oops']", "KeyError: 'oops'"),
        ("[Candidate('other', (), None)]", "kind must be the lever's"),
        ("[Candidate('nights', (Nights,), None)]", "not its class"),
        ("[Candidate('nights', (), None, live=type('Other', (Nights,), {})())]", "must list it"),
    ],
)
def test_a_mistake_in_candidates_names_the_lever(install, returned, cause):
    install(f"{CODE}\nLEVER.candidates = lambda search, plan: {returned}\n")
    with pytest.raises(LeverError, match=f"the lever nights .*{cause}"):
        candidates_of(registry.lever_of("nights"), None, ())


def test_an_optional_count_or_duration_is_parsed_as_one(install):
    fields = "    a: Count | None = None\n    b: Seconds | None = None"
    imports = "from wattback.levers import Count, Seconds"
    install(f"{CODE}\n{imports}\nclass O(Options):\n{fields}\nLEVER.options = O\n")
    options = registry.lever_of("nights").options.of({"a": "3", "b": "2m"})
    assert (options.a, options.b) == (3, 120)
    assert [lever_options()[name][0].__metadata__[0].metavar for name in "ab"] == ["N", "TIME"]


def test_the_reserved_names_are_replays_own():
    of_levers = {name for lever in registry.levers() for name in lever.options.model_fields}
    names = {parameter.name for parameter in get_command(build()).commands["replay"].params}
    assert names - of_levers == RESERVED - {"help"}


def test_shared_code_names_no_lever():
    kinds = "|".join(lever.kind for lever in registry.levers())
    naming = re.compile(rf"levers\.({kinds})\b|kind [=!]= \"({kinds})\"")
    source = ROOT / "src/wattback"
    shared = [*source.glob("levers/*.py")]
    for package in ("policy", "simulation", "advice", "live", "report", "cli"):
        shared += source.glob(f"{package}/**/*.py")
    shared.remove(source / "live/state/format_1.py")  # it converts what a past release stored
    assert len(shared) > 100
    assert [path.name for path in shared if naming.search(path.read_text())] == []


class TestRules:
    """Two users' jobs each fail three times, for an hour at 300 W."""

    @pytest.fixture
    def replay(self, write):
        def run(rules):
            rows = [
                (user, h, h, h + 1, "failed", node, user)
                for node, user in (("n1", "ann"), ("n2", "bob"))
                for h in range(3)
            ]
            policy = type("Mine", (), {"scheduling_rules": lambda _, jobs: rules(jobs)})()
            given = {"cluster": write("c.toml", cluster(2)), "policy": policy}
            return wattback.replay(write("log.csv", log(rows)), **given)

        return run

    def test_each_job_follows_its_own(self, replay):
        some = replay(lambda jobs: Rules(where=jobs.user == 0, max_retries=0))
        each = replay(lambda jobs: Rules(max_retries=jobs.user))
        failed_kwh = [result.scenario.lines["failed"].kwh for result in (some, each)]
        assert failed_kwh == pytest.approx([(1 + 3) * 0.3, (1 + 2) * 0.3])

    @pytest.mark.parametrize("value", [-1, [1, 2], "two", float("nan")])
    def test_a_mistake_is_named(self, replay, value):
        with pytest.raises(wattback.InputError, match="Mine's rule `max_retries`"):
            replay(lambda _: Rules(max_retries=value))
