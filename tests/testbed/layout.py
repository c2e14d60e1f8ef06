"""The test cluster's shape: its folders, ports and configuration files."""

import os
import secrets
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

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
    def __init__(self, root: Path, user: PlainUser) -> None:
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
            "MailProg": "/bin/true",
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
            "ReturnToService": 2,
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
    # All stay bound until the last is chosen, so that no two are the same.
    with ExitStack() as stack:
        servers = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names}
        return {name: server.getsockname()[1] for name, server in servers.items()}
