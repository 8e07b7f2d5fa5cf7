import tarfile
from collections import defaultdict

import pyarrow.csv as pcsv
import pytest

from tests.support.reports import page_of
from wattback import InputError
from wattback.commands.place import place
from wattback.report.commands.place import text as place_text


def checked_bins(text, assignment):
    numbers = [int(word) for word in text.split()]
    width = numbers[0] + 1
    rows = [numbers[i : i + width] for i in range(width + 1, len(numbers), width)]
    bins = defaultdict(list)
    for item, bin_ in zip((r[:-1] for r in rows for _ in range(r[-1])), assignment, strict=True):
        bins[bin_].append(item)
    for items in bins.values():
        assert all(sum(item[d] for item in items) <= numbers[1 + d] for d in range(width - 1))
    assert sorted(bins) == list(range(len(bins)))
    return len(bins)


@pytest.mark.parametrize(
    ("text", "bins"),
    [
        ("1\n10\n3\n4 2\n3 4\n9 0\n", 2),  # first fit decreasing takes 3
        ("2\r\n10 10\r\n2\r\n6 1 3\r\n1 6 3\r\n\r\n", 3),
        ("1\n1000000000\n2\n500000000 1\n500000001 1\n", 2),
        ("2\n5 5\n1\n0 0 4\n", 1),
        ("1\n100\n1\n34 3000\n", 1500),  # their volume is 1,020
    ],
)
def test_the_optimum_is_found_and_proven(write, text, bins):
    result = place(write("items.vbp", text))
    document = result.to_dict()
    assert checked_bins(text, document["assignment"]) == document["bins"] == bins
    assert document["bound"]["bins"] == bins
    assert "no fewer can do" in place_text.headline(result)


def test_a_file_is_recognised_without_its_suffix_and_has_a_page(write):
    result = place(write("items.txt", "2\n10 10\n1\n6 1 3\n"))
    assert "3 items fit into 3 bins" in page_of(result)


def test_published_optima_are_reached_and_no_bound_passes_them(write, data):
    folder = data / "packing/vector-packing"
    tabs = pcsv.ParseOptions(delimiter="\t")
    summary = pcsv.read_csv(folder / "Panigrahy_summary_known.csv", parse_options=tabs).to_pylist()
    # Small instances on which every published heuristic fails.
    hard = [r for r in summary if 0 < r["OPT"] < r["best_overall"] and "_20_" in r["instance_name"]]
    optima = {f"{row['instance_name']}.vbp": row["OPT"] for row in hard[::2]}
    found = {}
    with tarfile.open(folder / "Panigrahy_instances.tar.gz") as archive:
        for member in archive:
            if (name := member.name.rpartition("/")[2]) in optima:
                text = archive.extractfile(member).read().decode()
                result = place(write(name, text), time_limit=0.5)
                found[name] = checked_bins(text, result.assignment)
                assert result.bound.bins <= optima[name]
    assert found == optima and len(found) == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n10 10\n2\n1 1 1\n11 1 1\n", "line 5: item 2 fits no bin"),
        ("2\n10 10\n2\n1 -1 1\n1 1 1\n", "line 4: item 1 has a negative size"),
        ("2\n10 10\n3\n1 1 1\n1 1 1\n", "line 3: 3 item types .* need 9 numbers, and 6 follow"),
        ("2\n10 x\n", "line 2: 'x' is not a number"),
        ("2\n10 0\n1\n1 0 1\n", "line 2: give 2 capacities"),
        ("1\n10\n1\n1 999999999\n", "limits are 1 to 200,000 items"),
        ("1\n10\n1\n1 1.5\n", "not whole"),
        ("0\n", "number of dimensions"),
        ("\n", "empty"),
    ],
)
def test_a_bad_file_is_named(write, text, message):
    with pytest.raises(InputError, match=f"items.vbp.*{message}"):
        place(write("items.vbp", text))
