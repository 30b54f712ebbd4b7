"""Comparative benchmarks of netfold and its peers.

This package needs only the standard library. Code that needs third-party packages is in `workers`
and runs in a separate process, in a virtual environment that `environments` creates.
"""
