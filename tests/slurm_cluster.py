"""A real Slurm cluster with accounting, in network and mount namespaces of its own."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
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
SlurmdLogFile={dir}/slurmd-%n.log
SlurmdPidFile={dir}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=2
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={dir}/munge/sock
NodeName=DEFAULT Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=16000
NodeName=cn[1-4] NodeHostname=ctl01 NodeAddr=127.0.0.1 Port=[17001-17004] Weight=10
PartitionName=batch Nodes=cn[1-4] Default=YES
SuspendProgram={dir}/suspend
ResumeProgram={dir}/resume
SuspendTime=31536000
SuspendTimeout=2
ResumeTimeout=25
SuspendRate=0
SlurmctldParameters=power_save_interval=1
"""
NODES = ("cn1", "cn2", "cn3", "cn4")
# A node's power is its slurmd. One that has a file named `broken-NODE` does not boot.
PROGRAM = """\
#!/bin/sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin SLURM_CONF={dir}/slurm.conf
for node in $(scontrol show hostnames "$1"); do
    echo "$(basename "$0") $node" >> {dir}/switched
    {switch}
done
"""
SWITCHES = {
    "suspend": "kill -9 $(cat {dir}/slurmd-$node.pid); rm {dir}/slurmd-$node.pid",
    # slurmctld's children start with signals blocked, and -b makes slurmd report a fresh boot.
    "resume": "[ -e {dir}/broken-$node ] || "
    "setsid env --default-signal slurmd -b -N $node </dev/null >/dev/null 2>&1",
}


def can_start():
    return os.geteuid() == 0 and all(map(shutil.which, PROGRAMS))


def wait_for(condition, seconds=120, show=str):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"Slurm did not get there in time {show()}"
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

    def serve(self, *command):
        with (self.folder / f"{Path(command[0]).name}.log").open("ab") as log:
            command = [*self.enter, *map(str, command)]
            self.processes.append(subprocess.Popen(command, env=self.env, stdout=log, stderr=log))
        return self.processes[-1]

    def start(self):
        folder = self.folder
        wait_for((folder / "ready").exists, 10)
        (folder / "munge").mkdir()
        (folder / "slurm.conf").write_text(SLURM_CONF.format(dir=folder))
        (folder / "slurmdbd.conf").write_text(SLURMDBD_CONF.format(dir=folder))
        (folder / "slurmdbd.conf").chmod(0o600)
        self.run("mungekey", "-c", "-k", folder / "munge/key")
        files = (f"--{name}-file={folder}/munge/{name}" for name in ("key", "pid", "seed"))
        self.serve("munged", "-F", f"--socket={folder}/munge/sock", "--origin=127.0.0.1", *files)
        database = ("--no-defaults", "--user=root", f"--datadir={folder}/db")
        socket = f"--socket={folder}/db/sock"
        self.run("mariadb-install-db", *database, "--skip-test-db")
        self.serve("mariadbd", *database, socket, "--bind-address=127.0.0.1")
        grant = "GRANT ALL ON slurm_acct_db.* TO slurm@localhost IDENTIFIED BY 'testonly'; SELECT 1"
        wait_for(lambda: self.run("mariadb", "--no-defaults", socket, "-e", grant, check=False))
        self.serve("slurmdbd", "-D")
        wait_for(lambda: self.run("sacctmgr", "show", "cluster", check=False))
        self.run("sacctmgr", "-i", "add", "cluster", "lab")
        for name, switch in SWITCHES.items():
            (folder / name).write_text(PROGRAM.replace("{switch}", switch).format(dir=folder))
            (folder / name).chmod(0o755)
        self.start_controller()
        for node in NODES:
            self.run("slurmd", "-N", node)
        self.wait_until(dict.fromkeys(NODES, "IDLE"))

    def start_controller(self):
        self.controller = self.serve("slurmctld", "-D")
        wait_for(self.states)

    def stop_controller(self):
        self.controller.terminate()
        self.controller.wait(60)

    def field(self, name):
        """Each node's value, as scontrol shows it."""
        listing = self.run("scontrol", "-o", "show", "node", check=False)
        return dict(re.findall(rf"(?m)^NodeName=(\S+) .*? {name}=(\S+)", listing))

    def states(self):
        return self.field("State")

    def reason(self, node):
        return self.run("sinfo", "-hN", "-n", node, "-o", "%E").strip()

    def wait_until(self, states, seconds=120):
        wait_for(lambda: states.items() <= self.states().items(), seconds, self.states)

    def update(self, node, *settings):
        self.run("scontrol", "update", f"nodename={node}", *settings)

    def submit(self, script, *options):
        return self.run("sbatch", "--parsable", "--mem=1G", *options, "--wrap", script).strip()

    def attempts(self, *jobs):
        return self.run("sacct", "-XDnP", "-o", "State", "-j", ",".join(jobs)).split()

    def switched(self):
        """What the power programs have been asked, since the last reset."""
        log = self.folder / "switched"
        return sorted(log.read_text().splitlines()) if log.exists() else []

    def reset(self):
        """Every node on, idle and in service, with no job and no reservation."""
        for path in self.folder.glob("broken-*"):
            path.unlink()
        self.run("scancel", "--user=root")
        wait_for(lambda: not self.run("squeue", "-h"))
        for name in re.findall(r"ReservationName=(\S+)", self.run("scontrol", "show", "res")):
            self.run("scontrol", "delete", f"reservation={name}")

        def mend():
            states = self.states()
            for node, state in states.items():
                if {"DOWN", "DRAIN"} & set(state.split("+")) and "UNKNOWN" not in state:
                    self.update(node, "state=resume")
                # A second request may land after the boot, and Slurm would then never clear it.
                elif "POWERED_DOWN" in state and "POWER_UP" not in state:
                    self.update(node, "state=power_up")
            return set(states.values()) == {"IDLE"}

        wait_for(mend, 120, self.states)
        self.update("cn[1-4]", "weight=10")
        (self.folder / "switched").unlink(missing_ok=True)

    def stop(self):
        self.run("timeout", "20", "scancel", "--user=root", check=False)
        deadline = time.monotonic() + 20
        while self.run("timeout", "5", "squeue", "-h", check=False) and time.monotonic() < deadline:
            time.sleep(0.3)
        for process in reversed(self.processes):
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        for file in self.folder.glob("slurmd-*.pid"):
            with suppress(OSError, ValueError):
                os.kill(int(file.read_text()), signal.SIGKILL)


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
