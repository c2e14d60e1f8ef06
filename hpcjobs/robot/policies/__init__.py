"""Our networks, ManiSkill's baselines, clients of servers, and the loading of users' policies."""
