"""Read what the real client of Weights & Biases has logged offline."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7
ENDS_A_RECORD = (1, 4)


def records(path):
    """A .wandb file is a LevelDB log of protobuf records."""
    data, at, pending = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if (left := BLOCK - at % BLOCK) < HEADER:
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + HEADER : at + HEADER + size]
        at += HEADER + size
        if kind in ENDS_A_RECORD:
            yield Record.FromString(pending)
            pending = b""


def offline_runs(folder):
    runs = []
    for path in folder.glob("wandb/offline-run-*/*.wandb"):
        found = {}
        for record in records(path):
            kind = record.WhichOneof("record_type")
            found.setdefault(kind, []).append(getattr(record, kind))
        history = [
            {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row.item}
            for row in found["history"]
        ]
        runs.append({"run": found["run"][0], "history": history, "exit": found["exit"][0].exit_code})
        items = (item for each in [found["run"][0].config, *found.get("config", [])] for item in each.update)
        runs[-1]["config"] = {
            item.key: json.loads(item.value_json) for item in items if item.key not in ("", "_wandb")
        }
    return sorted(runs, key=lambda run: run["run"].start_time.ToNanoseconds())
