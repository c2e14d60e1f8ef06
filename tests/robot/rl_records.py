"""Reads what an `rl` run wrote. It needs no torch, so a cluster test can use it too."""

import json


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def updates(out):
    """The metrics of each update."""
    return [row for row in read_lines(out / "metrics.jsonl") if "success" in row]


def last_attempt(out):
    events = read_lines(out / "rollouts.jsonl")
    return events[max(index for index, event in enumerate(events) if event["event"] == "start") :]


def groups_between_syncs(events):
    """For each version of the weights: the groups ordered under it, and those carried over into it."""
    waiting, counts = set(), []
    for event in events:
        if event["event"] == "sync":
            counts.append(len(waiting))
        elif event["event"] == "order":
            waiting.add(event["group"])
            counts[-1] += 1
        elif event["event"] == "played":
            assert event["group"] in waiting
        elif event["event"] == "train":
            assert waiting >= set(event["groups"])
            waiting -= set(event["groups"])
    return counts


def nodes_that_played(events):
    nodes = {place["worker"]: place["node"] for place in events[0]["workers"]}
    return {nodes[event["worker"]] for event in events if event["event"] == "played"}
