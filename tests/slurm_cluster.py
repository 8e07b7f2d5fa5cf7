"""A real Slurm cluster with accounting, in network and mount namespaces of its own."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PROGRAMS = ("slurmctld", "slurmd", "slurmdbd", "munged", "mariadbd", "unshare", "nsenter", "ip")
SLURMDBD_CONF = """\
AuthType=auth/munge
AuthInfo=socket={dir}/munge/sock
DbdHost=localhost
SlurmUser=root
CommunicationParameters=NoInAddrAny
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
StoragePass=testonly
PidFile={dir}/slurmdbd.pid
"""
SLURM_CONF = """\
ClusterName=lab
SlurmctldHost=ctl01(127.0.0.1)
SlurmUser=root
AuthInfo=socket={dir}/munge/sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool-%n
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={dir}/munge/sock
NodeName=DEFAULT Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=16000
NodeName=cn[1-3] NodeHostname=ctl01 NodeAddr=127.0.0.1 Port=[17001-17003]
PartitionName=batch Nodes=cn[1-3] Default=YES
"""


def can_start():
    return os.geteuid() == 0 and all(map(shutil.which, PROGRAMS))


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "Slurm did not get there in time"
        time.sleep(0.3)


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
        (folder / "hosts").write_text("127.0.0.1 localhost ctl01\n")
        set_up = (
            "hostname ctl01 && ip link set lo up && ip addr add 127.0.0.2/8 dev lo && "
            f"mount --bind {folder}/hosts /etc/hosts && touch {folder}/ready && exec sleep 3600"
        )
        self.processes = [
            subprocess.Popen(["unshare", "--net", "--uts", "--mount", "sh", "-c", set_up])
        ]
        self.enter = [
            "nsenter",
            "-t",
            str(self.processes[0].pid),
            "-n",
            "-u",
            "-m",
            f"--wd={folder}",
        ]

    def run(self, *command, check=True):
        done = subprocess.run(
            [*self.enter, *map(str, command)], env=self.env, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def _serve(self, *command):
        with (self.folder / f"{command[0]}.log").open("ab") as log:
            self.processes.append(
                subprocess.Popen([*self.enter, *command], env=self.env, stdout=log, stderr=log)
            )

    def start(self):
        folder = self.folder
        wait_for((folder / "ready").exists, 10)
        (folder / "munge").mkdir()
        (folder / "slurm.conf").write_text(SLURM_CONF.format(dir=folder))
        (folder / "slurmdbd.conf").write_text(SLURMDBD_CONF.format(dir=folder))
        (folder / "slurmdbd.conf").chmod(0o600)
        self.run("mungekey", "-c", "-k", folder / "munge/key")
        files = (f"--{name}-file={folder}/munge/{name}" for name in ("key", "pid", "seed"))
        self._serve("munged", "-F", f"--socket={folder}/munge/sock", "--origin=127.0.0.1", *files)
        database = ("--no-defaults", "--user=root", f"--datadir={folder}/db")
        socket = f"--socket={folder}/db/sock"
        self.run("mariadb-install-db", *database, "--skip-test-db")
        self._serve("mariadbd", *database, socket, "--bind-address=127.0.0.1")
        grant = "GRANT ALL ON slurm_acct_db.* TO slurm@localhost IDENTIFIED BY 'testonly'; SELECT 1"
        wait_for(lambda: self.run("mariadb", "--no-defaults", socket, "-e", grant, check=False))
        self._serve("slurmdbd", "-D")
        wait_for(lambda: self.run("sacctmgr", "show", "cluster", check=False))
        self.run("sacctmgr", "-i", "add", "cluster", "lab")
        self._serve("slurmctld", "-D")
        for node in ("cn1", "cn2", "cn3"):
            self._serve("slurmd", "-D", "-N", node)
        wait_for(lambda: self.run("sinfo", "-h", "-o", "%D %t", check=False) == "3 idle\n")

    def stop(self):
        self.run("timeout", "20", "scancel", "--user=root", check=False)
        for process in reversed(self.processes):
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def running_cluster():
    # munged wants a short socket path in folders that all can enter.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name:
        Path(name).chmod(0o755)
        cluster = Cluster(Path(name))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
