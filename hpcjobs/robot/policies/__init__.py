"""The built-in network, and the loading of users' policies. The protocol is in hpcjobs.robot.policy."""
