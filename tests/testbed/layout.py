"""The test cluster's shape: its folders, ports and configuration files."""

import os
import secrets
import socket
from collections.abc import Mapping
from pathlib import Path

from testbed.needs import SYSTEM_PATH
from testbed.user import PlainUser

NAME = "testbed"
ACCOUNT = "def-lab_gpu"
NODES = ("n1", "n2")
SLICE = "nvidia_h100_80gb_hbm3_1g.10gb"
# Each node's devices. Slurm schedules them for real, but there is no GPU behind them.
GPUS = {SLICE: 2, "nvidia_h100_80gb_hbm3_3g.40gb": 1, "h100": 1}
NO_ACCOUNTING = "accounting_storage/none"
# Slurm insists on the machine's own name; every address that goes with it is loopback.
HOST = socket.gethostname().split(".")[0]

Settings = Mapping[str, object]


class Layout:
    """`slurm` is the prefix of a Slurm to use instead of the system's."""

    def __init__(self, root: Path, user: PlainUser, slurm: Path | None) -> None:
        self.slurm = slurm
        self.path = f"{slurm}/bin:{SYSTEM_PATH}" if slurm else SYSTEM_PATH
        self.root = root
        self.user = user
        self.ports = _free_ports("slurmctld", "slurmdbd", "mariadb", *NODES)
        self.database_password = secrets.token_hex(16)
        self.slurm_conf = root / "slurm.conf"
        self.munge_socket = root / "munge.sock"
        self.munge_key = root / "munge.key"
        # A MariaDB that starts deletes every temporary table in its tmpdir, another cluster's included.
        self.database_options = ["--no-defaults", f"--datadir={root}/database", f"--tmpdir={root}"]
        self.database_socket = root / "database.sock"
        self.modules = root / "modules"
        self.home = root / "home"
        self.work = root / "work"
        self.logs = root / "logs"

    def create(self) -> None:
        for folder in (self.home, self.work, self.logs, self.root / "state", self.root / "spool"):
            folder.mkdir()
        _write(self.munge_key, secrets.token_hex(64), mode=0o600)
        _write(self.root / "slurmdbd.conf", _lines(self._slurmdbd_settings()), mode=0o600)
        self.write_slurm_conf({})
        if self.slurm:
            _write(self.root / "cgroup.conf", "CgroupPlugin=disabled\n")
        _write(self.root / "mail", f'#!/bin/sh\necho "$*" >> {self.logs}/mail\n', mode=0o755)
        self._write_devices()
        self._write_modules()
        self.root.chmod(0o755)
        self.user.own(self.root)

    def write_slurm_conf(self, changes: Settings) -> None:
        settings = {**self._slurm_settings(), **changes}
        if not has_accounting(changes):
            settings = {k: v for k, v in settings.items() if not k.startswith("Accounting")}
        gres = ",".join(f"gpu:{name}:{count}" for name, count in GPUS.items())
        machines = [
            f"NodeName={node} NodeHostname={HOST} NodeAddr=127.0.0.1 Port={self.ports[node]}"
            f" CPUs=8 RealMemory=128000 Gres={gres}\n"
            for node in NODES
        ]
        partitions = [
            "PartitionName=cpu Nodes=ALL Default=YES MaxTime=7-0 PriorityTier=1\n",
            "PartitionName=urgent Nodes=ALL MaxTime=3:00:00 PriorityTier=2 PreemptMode=OFF\n",
        ]
        # Running jobs call Slurm's commands at any moment, and must not read half a file.
        draft = self.slurm_conf.with_suffix(".draft")
        _write(draft, "".join([_lines(settings), *machines, *partitions]))
        draft.replace(self.slurm_conf)

    def _slurm_settings(self) -> Settings:
        return {
            "ClusterName": NAME,
            "PluginDir": self.slurm and self.slurm / "plugins",
            "SlurmctldHost": f"{HOST}(127.0.0.1)",
            "SlurmctldPort": self.ports["slurmctld"],
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": self.user.name,
            "SlurmdUser": self.user.name,
            # A requeued job is held back until its last credential has expired: 120 s by default.
            "AuthInfo": f"socket={self.munge_socket},cred_expire=5",
            "StateSaveLocation": self.root / "state",
            "SlurmdSpoolDir": self.root / "spool/%n",
            "SlurmctldPidFile": self.root / "slurmctld.pid",
            "SlurmdPidFile": self.root / "%n.pid",
            "SlurmctldLogFile": self.logs / "slurmctld.log",
            "SlurmdLogFile": self.logs / "%n.log",
            "MailProg": self.root / "mail",
            "MpiDefault": "none",
            # Without root there are no cgroups, so memory is enforced by polling.
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "JobAcctGatherType": "jobacct_gather/linux",
            "JobAcctGatherFrequency": 1,
            "JobAcctGatherParams": "OverMemoryKill",
            # The nodes claim more cores and memory than the machine has.
            "SlurmdParameters": "config_overrides",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU_Memory",
            "DefMemPerCPU": 1024,
            "GresTypes": "gpu",
            "SchedulerParameters": "sched_interval=1,sched_min_interval=0,batch_sched_delay=0,bf_interval=1",
            "PreemptType": "preempt/partition_prio",
            "PreemptMode": "REQUEUE",
            "KillWait": 5,
            "ReturnToService": 1,
            "MaxArraySize": 1001,
            "MaxJobCount": 50000,
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": "127.0.0.1",
            "AccountingStoragePort": self.ports["slurmdbd"],
            "AccountingStoragePass": self.munge_socket,
            "AccountingStorageEnforce": "associations,limits",
            "AccountingStorageTRES": "gres/gpu",
            "AccountingStoreFlags": "job_comment",
        }

    def _slurmdbd_settings(self) -> Settings:
        return {
            "PluginDir": self.slurm and self.slurm / "plugins",
            "DbdHost": HOST,
            "DbdAddr": "127.0.0.1",
            "DbdPort": self.ports["slurmdbd"],
            "CommunicationParameters": "NoInAddrAny",
            "SlurmUser": self.user.name,
            "AuthInfo": f"socket={self.munge_socket}",
            "PidFile": self.root / "slurmdbd.pid",
            "LogFile": self.logs / "slurmdbd.log",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": "127.0.0.1",
            "StoragePort": self.ports["mariadb"],
            "StorageUser": "slurm",
            "StoragePass": self.database_password,
        }

    def _write_devices(self) -> None:
        lines = []
        for index, name in enumerate(name for name, count in GPUS.items() for _ in range(count)):
            device = self.root / f"gpu{index}"
            device.symlink_to(os.devnull)
            lines.append(f"Name=gpu Type={name} File={device}\n")
        _write(self.root / "gres.conf", "".join(lines))

    def _write_modules(self) -> None:
        _write(self.modules / "StdEnv/2023.lua", f'setenv("CC_CLUSTER", "{NAME}")\n')
        if prefix := os.environ.get("HPCJOBS_TEST_APPTAINER"):
            module = f'prepend_path("PATH", "{prefix}/bin")\n'
            # Without FUSE a plain user cannot mount a SIF, so Apptainer has to unpack it for each run.
            if not self.user.can_read(Path("/dev/fuse")):
                module += 'setenv("APPTAINER_UNSQUASH", "1")\n'
            _write(self.modules / "apptainer/1.4.5.lua", module)


def has_accounting(changes: Settings) -> bool:
    return changes.get("AccountingStorageType", "slurmdbd") not in (None, NO_ACCOUNTING)


def _lines(settings: Settings) -> str:
    return "".join(f"{key}={value}\n" for key, value in settings.items() if value is not None)


def _write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def _free_ports(*names: str) -> dict[str, int]:
    """Below the ports that Linux gives to outgoing connections, which could take one while a daemon is down.

    Each of pytest's workers has a thousand of its own.
    """
    first = 20_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 12 * 1000
    free = filter(_is_free, secrets.SystemRandom().sample(range(first, first + 1000), 1000))
    return {name: next(free) for name in names}


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
