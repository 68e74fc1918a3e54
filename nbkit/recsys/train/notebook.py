"""Stop in IPython: the interrupted run returns its model, and yet the cell counts as interrupted.

So the statement that receives the model completes, the cell's next run does not start, and
Jupyter drops the cells that are queued.
"""

from __future__ import annotations

import sys
import traceback
from typing import Any

from nbkit.display.console import Console
from nbkit.recsys.serve.recommender import Recommender

VARIABLE = "interrupted_model"


def note_interrupt(model: Recommender, console: Console) -> None:
    if shell := _shell():
        shell.push({VARIABLE: model})
        console.say(f"The model so far is also in the variable {VARIABLE}.")
        shell.events.register("post_run_cell", _fail_cell)
        shell.events.register("pre_run_cell", _forget_between_cells)  # if the run was in no cell


def stop_if_interrupted() -> None:
    if _forget():
        raise KeyboardInterrupt


def _fail_cell(result: Any) -> None:
    _forget_between_cells()
    if result is not None and result.success:
        result.error_in_exec = KeyboardInterrupt()


def _forget_between_cells(info: object = None) -> None:
    """`%%capture` runs its body as a cell inside the user's, and the outer one must fail too."""
    running = {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}
    if "run_ast_nodes" not in running:  # IPython's method that executes a cell's statements
        _forget()


def _forget() -> bool:
    """Whether there was an interrupt to forget."""
    shell = _shell()
    if not shell or _fail_cell not in shell.events.callbacks["post_run_cell"]:
        return False
    shell.events.unregister("post_run_cell", _fail_cell)
    shell.events.unregister("pre_run_cell", _forget_between_cells)
    return True


def _shell() -> Any:
    if "IPython" not in sys.modules:
        return None
    from IPython.core.getipython import get_ipython

    return get_ipython()
