"""Reading and generating task graphs."""

import gzip
import json
import re

import numpy as np
import pytest

from wattback import InputError
from wattback.studies.workflow import formats, generator, graph

DAX = """<?xml version="1.0" encoding="UTF-8"?>
<adag xmlns="http://pegasus.isi.edu/schema/DAX">
<job id="b" runtime="20"><uses file="x" link="input" size="7"/></job>
<job id="a" runtime="10">
  <uses file="x" link="output" size="7"/><uses file="log" link="output" size="100"/>
</job>
<child ref="b"><parent ref="a"/></child>
</adag>"""
STG = "2\n0 0 0\n1 10 1 0\n2 20 1 1\n3 0 1 2\n# a comment"


def wfformat(parents=("a",), children=(), times=(("a", 10), ("b", 20))):
    tasks = [
        {"id": "b", "name": "same", "parents": parents, "children": children, "inputFiles": ["x"]},
        {"id": "a", "name": "same", "parents": [], "children": [], "outputFiles": ["x", "log"]},
    ]
    files = [{"id": "x", "sizeInBytes": 7}, {"id": "log", "sizeInBytes": 100}]
    runs = [{"id": name, "runtimeInSeconds": seconds} for name, seconds in times]
    parts = {"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": runs}}
    return json.dumps({"workflow": parts})


def older(key, time, size):
    x, log = {"name": "x", size: 7}, {"name": "log", size: 100}
    b = {"name": "b", "id": "2", time: 20, "parents": ["a"], "files": [x | {"link": "input"}]}
    a = {"name": "a", "id": "1", time: 10, "files": [f | {"link": "output"} for f in (x, log)]}
    return json.dumps({"workflow": {key: [b, a]}})


@pytest.fixture
def load(write, tmp_path):
    return lambda content: formats.read(str(write("graph", content)), tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        wfformat(),
        wfformat(parents=["a", "a"]),
        "\ufeff\r\n" + wfformat(),
        gzip.compress(wfformat().encode(), mtime=0),
        older("tasks", "runtimeInSeconds", "sizeInBytes"),
        older("jobs", "runtime", "size"),
        DAX,
        "\ufeff" + DAX.replace("\n", "\r\n"),
        DAX.replace("UTF-8", "ISO-8859-1").replace("log", "lög").encode("latin-1"),
        re.sub("<(/?)(?=[a-z])", r"<\1p:", DAX).replace("xmlns=", "xmlns:p="),
        DAX.replace("file=", "name=").replace(
            ' runtime="20">', '><profile namespace="pegasus" key="runtime"> 20 </profile>'
        ),
    ],
    ids=range(11),
)
def test_every_spelling_gives_one_graph(load, content):
    found = load(content)
    assert (found.ids, found.run_s.tolist()) == (["a", "b"], [10, 20])
    assert (found.parent.tolist(), found.child.tolist()) == ([0], [1])
    assert (found.edge_bytes.tolist(), found.output_bytes.tolist()) == ([7], [107, 0])


def test_a_dependency_may_be_listed_by_the_parent_alone(load):
    assert load(wfformat(parents=[], children=["a"])).ids == ["b", "a"]


@pytest.mark.parametrize("content", [STG, "4" + STG[1:], "# title\n" + STG.replace(" ", "\t")])
def test_stg_loses_its_dummies(load, content):
    found = load(content)
    assert (found.ids, found.run_s.tolist(), len(found.parent)) == (["1", "2"], [10, 20], 1)
    assert found.output_bytes is None


def test_stg_costs_are_seconds_at_the_usual_bandwidth(load):
    found = load("2\n0 0 0\n1 10 1\n0 0\n2 20 1\n1 4\n3 0 1\n2 0\n")
    assert (found.edge_bytes / graph.DEFAULT_BYTES_PER_S).tolist() == [4]


def test_an_unusable_size_is_counted(load):
    found = load(DAX.replace('size="100"', 'size="-3"'))
    assert found.output_bytes.tolist() == [7, 0]
    assert "1 output file with no usable size" in found.warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (wfformat(children=["a"]), "cycle: '[ab]' -> '[ab]' -> '[ab]'"),
        (wfformat(parents=["b"]), "cycle: 'b' -> 'b'"),
        (wfformat(parents=["z"]), "task 'b' has the unknown parent 'z'"),
        (wfformat(children=["z"]), "task 'b' has the unknown child 'z'"),
        (wfformat(parents="a"), r"item 1 \('b'\), parents"),
        (wfformat(times=[("a", 1)]), "missing for 1 of 2 tasks: 'b'"),
        (wfformat(times=[("a", 1), ("b", -2)]), "task 'b' has the run time -2"),
        (wfformat(times=[("a", 1), ("b", "NaN")]), "task 'b' has the run time nan"),
        (wfformat(times=[("a", 1), ("b", "soon")]), "runtimeInSeconds"),
        (wfformat(times=[("a", 0), ("b", 0)]), "every run time is zero"),
        (wfformat(times=[("a", 1), ("a", 2)]), "two run times"),
        (wfformat(times=[("z", 1)]), "unknown task 'z'"),
        (wfformat()[:-20], "truncated"),
        ('{"jobs": []}', "no tasks"),
        ('{"a":' * 100, "nested"),
        (DAX.replace('parent ref="a"', 'parent ref="z"'), "line 7: .* unknown parent 'z'"),
        (DAX.replace(' runtime="10"', ""), "line 4: the run time is missing .* 'a'"),
        (DAX.replace('"10"', '"1,5"'), "line 4: the runtime '1,5' is no number"),
        (DAX.replace('id="a"', 'id="b"'), "line 4: two tasks are named 'b'"),
        (DAX.replace('id="a"', ""), "line 4: this job has no id"),
        (DAX.replace("UTF-8", "nonsense"), "encoding"),
        (DAX[:-4], "line 8: malformed XML"),
        ("<html/>", "'html'"),
        ("<adag/>", "no tasks"),
        ("<adag>" + "<a>" * 100, "nested"),
        (STG.replace("2 20 1 1", "2 20 1 9"), "line 4: task '2' has the unknown parent '9'"),
        (STG.replace("1 10 1 0", "1 10 1 2"), "cycle"),
        (STG.replace("2 20 1 1", "2 20 2 1"), "line 4: task 2 should have 2 predecessors"),
        (STG.replace("2 20 1 1", "2 20"), "line 4: a field is missing"),
        (STG.replace("20", "x"), "line 4: 'x' is no number"),
        ("9" + STG[1:], "cut short"),
        ("", "empty"),
        ("node,start,end", "no task graph"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_graphs_are_named(load, content, message):
    with pytest.raises(InputError, match=f"graph.*{message}"):
        load(content)


def test_entities_are_not_expanded(load, write):
    for value in ('"10"', f'SYSTEM "{write("ten", "10").as_uri()}"'):
        text = DAX.replace("<adag", f"<!DOCTYPE adag [<!ENTITY t {value}>]><adag")
        with pytest.raises(InputError, match=r"line 2: .*not expanded"):
            load(text.replace('runtime="10"', 'runtime="&t;"'))


def test_too_many_tasks_are_refused(load, monkeypatch):
    monkeypatch.setattr(graph, "MAX_TASKS", 1)
    for content in (wfformat(), DAX, STG):
        with pytest.raises(InputError, match="more than 1 tasks"):
            load(content)


def test_fpppp_agrees_with_its_own_comments(data, tmp_path):
    found = formats.read(str(data / "workflows/stg/fpppp.stg"), tmp_path)
    assert (len(found), len(found.parent)) == (334, 1145)
    assert found.run_s[found.critical_path()].sum() == 1062


def test_real_definitions_lack_run_times(data, tmp_path):
    with pytest.raises(InputError, match="missing for 64 of 64 tasks"):
        formats.read(str(data / "workflows/pegasus-dax/real/broadband.dax"), tmp_path)


def test_a_random_graph_follows_its_recipe():
    recipe = "random:height=40,width=50,weight=10m,communication=0.5"
    found = generator.from_recipe(recipe, 1)
    assert (len(found), len(found.critical_path()), found.generated) == (2_000, 40, True)
    assert (found.child // 50 - found.parent // 50 == 1).all()
    assert found.run_s.mean() == pytest.approx(600, rel=0.03)
    assert found.edge_bytes.mean() / graph.DEFAULT_BYTES_PER_S == pytest.approx(300, rel=0.03)
    assert np.array_equal(found.parent, generator.from_recipe(recipe, 1).parent)
    assert not np.array_equal(found.run_s, generator.from_recipe(recipe, 2).run_s)


@pytest.mark.parametrize(
    "recipe", ["depth=3", "height=0", "weight=5", "communication=-1", "height=9999,width=9999"]
)
def test_bad_recipes(recipe):
    with pytest.raises(InputError, match="random graph"):
        generator.from_recipe(f"random:{recipe}", 0)
