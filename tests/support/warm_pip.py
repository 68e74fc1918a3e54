"""The `nbkit` command, with each run of the real pip forked from one import of it.

Importing pip takes three quarters of a run on small wheels, and an install runs it four times.
"""

import os
import sys

from nbkit.__main__ import main
from nbkit.host import Host, Outcome


def forked_pip(words, env):
    import pip._internal.commands.install  # noqa: F401
    from pip._internal.cli.main import main as pip_main

    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        status = 1
        try:
            os.environ.update(env or {})
            sys.stdout = sys.stderr = open(writer, "w", buffering=1)  # noqa: SIM115
            status = pip_main(words)
        finally:
            os._exit(status)
    os.close(writer)
    with open(reader) as pipe:
        output = pipe.read()
    return Outcome(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), output)


def warm(usual):
    def method(host, argv, second, env=None, *more, **named):
        if list(argv[1:3]) == ["-m", "pip"]:
            return forked_pip(argv[3:], env)
        return usual(host, argv, second, env, *more, **named)

    return method


if sys.version_info >= (3, 11):  # before, pip lists the installed packages as it is imported
    Host.run, Host.stream = warm(Host.run), warm(Host.stream)
sys.exit(main())
