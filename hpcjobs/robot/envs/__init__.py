"""The simulators, and the worker processes that evaluation, RL and recording step them in."""
