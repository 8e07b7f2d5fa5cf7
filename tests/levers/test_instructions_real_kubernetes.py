"""Advice's lines for a Job, applied as they are printed, under the real Job controller."""

import json

import pytest
import yaml

from tests.support import kubernetes_cluster as real
from wattback.levers.retry_cap.instructions import restart_cap, retry_cap
from wattback.levers.schedulers import KUBERNETES, Scheduler

pytestmark = pytest.mark.real

LIMIT = 1
EVICTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}


def create_job(cluster, name, lines):
    job = yaml.safe_load("\n".join(lines))
    job |= {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
    job["spec"]["template"]["spec"]["containers"] = [{"name": "main", "image": "app"}]
    file = cluster.folder / f"{name}.json"
    file.write_text(json.dumps(job))
    cluster.kubectl("apply", "-f", file)


def has_failed(cluster, name):
    job = cluster.http.get(f"/apis/batch/v1/namespaces/default/jobs/{name}").json()
    conditions = job["status"].get("conditions", [])
    return any(condition["reason"] == "BackoffLimitExceeded" for condition in conditions)


def test_backoff_limit_stops_a_job_at_the_stated_count(tmp_path):
    if not real.can_start(real.KUBERNETES):
        pytest.skip("needs etcd and the Kubernetes servers: run `make test-real`")
    kubernetes = Scheduler(KUBERNETES)
    jobs = {
        "restarts": restart_cap(LIMIT, kubernetes),
        "retries": retry_cap(LIMIT, kubernetes),
    }
    pods = {name: set() for name in jobs}

    def fail_new_pods():
        """Each Job's first pod is evicted, and the later ones crash."""
        for pod in cluster.call("GET", "pods")["items"]:
            name, seen = pod["metadata"]["name"], pods[pod["metadata"]["labels"]["job-name"]]
            if name not in seen:
                cluster.set_status(f"pods/{name}", {"phase": "Failed"} | ({} if seen else EVICTED))
                seen.add(name)
        return all(has_failed(cluster, name) for name in jobs)

    with real.running_cluster(tmp_path) as cluster, cluster.job_controller():
        for name, cap in jobs.items():
            create_job(cluster, name, cap.apply)
        real.wait_for(fail_new_pods, 180)
    # Only the cap on restarts counts the eviction.
    assert (len(pods["restarts"]), len(pods["retries"])) == (LIMIT + 1, LIMIT + 2)
