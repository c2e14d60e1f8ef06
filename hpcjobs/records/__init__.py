"""The stored formats, and the code that the login node and the compute node share.

These modules go into the supervisor's zipapp, so they use only the standard library and run on Python 3.6.
"""
