"""The fast path: the plain path's episodes, bit for bit, without most of ManiSkill's Python.

It reaches into ManiSkill and SAPIEN, so `support` names the versions, tasks, robots and control modes that
the tests compare with the plain path. `hpcjobs.robot.scene` compares a sample again at run time.
"""
