"""Generated records of LSF and Grid Engine. Times are hours after START, or None for never."""

import json

from tests.support.helpers import us

# How many fields follow the array index in a release's JOB_FINISH. Later ones add lists.
_AFTER_INDEX = {"5.1": 5, "6.2": 13, "7.06": 24}


def epoch(hours):
    return 0 if hours is None else us(hours) // 10**6


def _lsf_line(*fields):
    quoted = ('"' + f.replace('"', '""') + '"' if isinstance(f, str) else str(f) for f in fields)
    return " ".join(quoted) + "\n"


def _counted(hosts):
    return (len(hosts.split()), *hosts.split())


def lsf(start, end, hosts="4*n1", job=1, release="10.108", **given):
    """A JOB_FINISH record, in the order of lsb.acct(5) and of files that LSF wrote."""
    get = given.get
    after_index = [
        *(get("peak_kb", 0), 0, "", "", "", "", 0, "", get("info", 0), "", -1, "/ann", "", "", ""),
        *(-1, "", "", 1040, "", epoch(get("resized", start)), "", get("description", "")),
    ]
    if release in _AFTER_INDEX:
        after_index = [*after_index, 0][: _AFTER_INDEX[release]]
    else:
        ran_s = epoch(end) - epoch(start) if start is not None else 0
        after_index += [
            *(2, 1032, "0", 1033, "0", *get("host_use", [0]), get("limit_s", -1), 4194304, 1024),
            *(get("request", ""), "", -1, get("sent_to", ""), -1, 0, "", 0, 0, ""),
            *(get("running_s", ran_s), "/home", 1, "net", 2, "", get("energy", 0.0)),
        ]
    if release.startswith("10"):
        ranges = get("ranges", ())
        after_index += [0.0, 0.0, 0.0, 0.0, *_counted(get("slots", hosts)), get("ineligible_s", -1)]
        after_index += [len(ranges) // 3, *ranges, epoch(get("requeued")), 0, 0, 1, "key", "0.00"]
    return _lsf_line(
        *("JOB_FINISH", release, epoch(end), job, 1000, get("options", 2), 4),
        *(epoch(get("submit", 0)), epoch(get("begin")), 0, epoch(start), get("user", "ann")),
        *("normal", get("asked", ""), get("depends", ""), "", "login", "/home", "", "", "", "1.1"),
        *(*_counted(get("asked_hosts", "")), *_counted(hosts), get("status", 64), 60.0),
        *(get("name", "sim"), get("command", "./sim"), get("cpu_s", -1.0), get("system_s", -1.0)),
        *(*[-1] * 17, "", get("project", "physics"), 0, 4, "", "", get("index", 0), *after_index),
    )


def lsf_resize(start, since, until, hosts, job=1):
    """A JOB_RESIZE record of a job that held these hosts from `since` to `until`."""
    return _lsf_line(
        *("JOB_RESIZE", "10.108", epoch(until), job, 0, epoch(start), 1000, "ann", 1, epoch(since)),
        *(*_counted(hosts), 1, "n2"),
    )


def sge(start, end, host="n1", job=1, slots=4, pe="smp", form="sun", **given):
    """A record of accounting(5), in the `form` sun, univa or json."""
    scale = {"sun": 1, "univa": 10**3, "json": 10**6}[form]
    fields = {
        **{"qname": "all.q", "hostname": host, "group": "staff", "owner": "ann"},
        **{"job_name": "sim", "job_number": job, "account": "sge", "priority": 0},
        "submission_time": epoch(given.pop("submit", 0)) * scale,
        **{"start_time": epoch(start) * scale, "end_time": epoch(end) * scale},
        **{"failed": 0, "exit_status": 0, "ru_wallclock": epoch(end) - epoch(start)},
        **{f"rusage_{n}": 0 for n in range(17)},
        **{"project": "NONE", "department": "lab", "granted_pe": pe, "slots": slots},
        **{"task_number": 0, "cpu": 0.0, "mem": 0.0, "io": 0.0, "category": "NONE", "iow": 0.0},
        **{"pe_taskid": "NONE", "maxvmem": 0.0, "arid": 0, "ar_submission_time": 0},
    }
    if form != "sun":
        fields |= {"job_class": "NONE", "deleted_by": "NONE", "maxrss": 0, "maxpss": 0}
        fields |= {"submit_host": "login", "cwd": "/home", "submit_cmd": "qsub -l h_rt=1:0:0 a.sh"}
    assert given.keys() <= fields.keys()
    fields |= given
    if form != "json":
        return ":".join(map(str, fields.values())) + "\n"
    usage = {
        "rusage": {"ru_wallclock": fields.pop("ru_wallclock")},
        "eusage": {name: fields.pop(name) for name in ("cpu", "maxvmem", "maxrss")},
    }
    present = {name: value for name, value in fields.items() if value != "NONE"}
    return json.dumps({"job_number": job} | present | {"usage": usage}) + "\n"
