"""Find out whether all of nbkit works on this machine, and how fast it is there.

`runner` lists the stages and needs no torch. Each stage runs in a subprocess, through `worker`.
"""
