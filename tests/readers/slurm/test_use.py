"""What Slurm's jobs held of shared cards, and what their steps did or did not measure."""

import json

from tests.support.helpers import at, close, pluck, table, us

HEADER = "JobID State Start End AllocCPUS NodeList AllocTRES TotalCPU TRESUsageInTot"


def row(job, nodes, tres="cpu=4", cpu="00:00:00", usage="", state="COMPLETED"):
    return (job, state, at(0), at(1), 4, nodes, tres, cpu, usage)


def test_slices_of_jobs_and_nodes(read):
    lists = [
        "gres/shard=3",
        "gres/shard:a40=3,gres/shard=3",
        "gres/shard:a40=3,gres/shard:t4=2",
        "gres/mps=50",
        "gres/gpu=2,gres/shard=16",
        "gres/gpu=3,gres/gpu:2g.12gb=2",
    ]
    gres = {
        "a": "gpu:a40:2(S:0,1),shard:a40:8(S:0),shard:a40:8(S:1)",
        "b": "gpu,mps:1K",
        "c": "gpu:a100_3g.40gb:16",
        "d": "gpu:a100:1,gpu:1g.5gb:3,gpu:4g.20gb",
    }
    history = read(
        table(HEADER, *(row(job, "a", tres) for job, tres in enumerate(lists))),
        "".join(f"NodeName={node} CPUs=4 Gres={text}\n" for node, text in gres.items()),
    )
    assert pluck(history.attempts, "gpus") == [0, 0, 0, 0, 2, 1 + 2 * 2 / 4]
    assert pluck(history.attempts, "gpu_slices") == [3, 3, 5, 50, None, None]
    assert pluck(history.nodes, "gpus", "gpu_slices") == [(2, 16), (1, 1024), (8, None), (2, None)]


def test_a_gpu_with_no_type_on_a_mig_node_is_an_instance(read):
    history = read(
        table(HEADER, row(1, "mig", "gres/gpu=2"), row(2, "whole", "gres/gpu=2")),
        "NodeName=mig Gres=gpu:1g.10gb:14\nNodeName=whole Gres=gpu:2\n",
    )
    assert pluck(history.attempts, "gpus") == close([2 / 7, 2])


def test_zeros_mean_idle_only_from_a_card_that_can_report(read):
    zeros = "gres/gpumem=0,gres/gpuutil=0"
    jobs = [
        ("g1", "gres/gpu=1", zeros),
        ("g2", "gres/gpu=1", "gres/gpumem=300M,gres/gpuutil=0"),
        ("g2", "gres/gpu=1", zeros),
        ("g3", "gres/gpu:l4=1", "gres/gpumem=2G,gres/gpuutil=50"),
        ("g4", "gres/gpu:l4=1", zeros),
        ("g3", "gres/gpu:1g.5gb=1", zeros),
    ]
    rows = [
        line
        for job, (node, tres, usage) in enumerate(jobs)
        for line in (row(job, node, tres), row(f"{job}.batch", node, tres, usage=usage))
    ]
    history = read(table(HEADER, *rows))
    assert pluck(history.attempts, "gpu_load") == [None, 0, 0, 0.5, 0, None]
    assert any("gpuutil" in text and "(2)" in text for text in history.origin.warnings)


def test_use_counts_only_where_steps_saw_the_whole_job(read):
    def job(number, *steps):
        yield row(number, "n[1-3]", "gres/gpu=3")
        for name, nodes, cpu in steps:
            usage = f"cpu={cpu},gres/gpuutil={0 if name == 'extern' else 30}"
            yield row(f"{number}.{name}", nodes, usage=usage)

    batch = ("batch", "n1", "00:10:00")
    rows = [
        *job(1, batch, ("extern", "n[1-3]", "00:00:01")),
        *job(2, batch, (0, "n[1-2]", "00:20:00")),
        *job(3, batch, (0, "n[2-3]", "00:20:00")),
        *job(4, batch, ("extern", "n[1-3]", "02:00:00")),
        *job(5, (0, "n[1-3]", "00:00:05")),
        row("5.1", "n[1-3]", state="RUNNING"),
    ]
    attempts = read(table(HEADER, *rows)).attempts
    assert pluck(attempts, "cpu_used_s") == [None, None, 1800, 7800, None]
    assert pluck(attempts, "gpu_load") == [None, None, close(0.2), close(0.1), None]


def test_without_names_the_steps_node_counts_decide(read):
    rows = [(1, 2, "10:00"), ("1.batch", 1, "10:00"), (2, 2, "10:00"), ("2.0", 2, "10:00")]
    log = table("JobID NNodes TotalCPU ElapsedRaw", *((*values, 3600) for values in rows))
    assert pluck(read(log).attempts, "cpu_used_s") == [None, 600]


def test_steps_in_json_are_judged_alike(read):
    def job(number, nodes):
        usage = {"requested": {"total": [{"type": "cpu", "count": 90_000}]}}
        step = {"step": {"id": f"{number}.batch"}, "nodes": {"range": "n1"}, "tres": usage}
        times = {"start": us(0) // 10**6, "end": us(1) // 10**6}
        return {"job_id": number, "nodes": nodes, "time": times, "steps": [step]}

    history = read(json.dumps({"jobs": [job(1, "n1"), job(2, "n[1-2]")]}))
    assert (pluck(history.attempts, "cpu_used_s"), history.rows) == ([90, None], 2)


def test_whoever_cancelled_a_job_is_left_out(read):
    names = ["bob", "j.doe@example.org", "svc-batch", "<redacted>", "Jo Doe(12)"]
    rows = (row(job, "n1", state=f"CANCELLED by {name}") for job, name in enumerate(names))
    attempts = read(table(HEADER, *rows)).attempts
    assert pluck(attempts, "state", "outcome") == [("CANCELLED", "cancelled")] * len(names)


def test_peak_memory_is_of_all_tasks_and_steps(read):
    def step(job, tasks="", most="", usage=""):
        return (job, "COMPLETED", at(0), at(1), 4, "a", tasks, most, usage)

    history = read(
        table(
            "JobID State Start End AllocCPUS NodeList NTasks MaxRSS TRESUsageInTot",
            *(step(1), step("1.batch", 1, "1G"), step("1.0", 2, "3G", "cpu=00:10:00,mem=5G")),
            *(step(2), step("2.0", 2, "1048576K")),
            *(step(3), step("3.batch", most="1G"), step("3.0", most="2G")),
            *(step(4), step("4.batch", 1, 0)),
        )
    )
    peaks = pluck(history.attempts, "peak_memory_bytes")
    assert peaks == [(1 + 5) * 2**30, 2 * 2**30, (1 + 4 * 2) * 2**30, None]


def test_a_peak_is_read_as_a_spreadsheet_saves_it_and_never_in_part(read):
    sizes = ["1,500,000", "1.500.000", "1 500 000", "1,5E+06", "1,25G", "1234567+"]
    rows = [
        (f"{job}{step}", "COMPLETED", at(0), at(1), 4, 1, peak)
        for job, size in enumerate(sizes, 1)
        for step, peak in (("", ""), (".batch", "1K"), (".0", size))
    ]
    history = read(table("JobID State Start End AllocCPUS NTasks MaxRSS", *rows))
    peaks = pluck(history.attempts, "peak_memory_bytes")
    assert peaks == [*[1_500_000 + 1024] * 4, 1.25 * 2**30 + 1024, None]
    assert pluck(history.problems, "line", "value") == [(19, "1234567+")]
