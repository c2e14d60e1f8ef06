"""The simulator, and the pool of worker processes that evaluation, RL and recording step it in."""
