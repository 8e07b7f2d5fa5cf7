import pytest

from tests.simulation.test_rules import nodes
from wattback.commands import inputs
from wattback.ledger import coverage
from wattback.simulation.run import prepare


@pytest.fixture
def load(write, monkeypatch):
    monkeypatch.setattr(coverage, "find_gaps", lambda *_: ())

    def run(log, cluster=None, **given):
        given["cluster"] = write("cluster.toml", cluster or nodes("n[1-2]"))
        with inputs.opened((write("log.txt", log),), given) as (history, settings):
            return prepare(history, settings)

    return run
