"""Stop gives the interrupted call's model, and ends the loop around it and the queue."""

import pytest
from jupyter_client.manager import start_new_kernel

PREPARE = """
import os, signal, nbkit
def stop(epoch, entry):
    os.kill(os.getpid(), signal.SIGINT)
def run(**options):
    return nbkit.train(recdim=4, batch=8192, epochs=2, knn=False, device="cpu", **options)
models, ran = [], []
"""


@pytest.fixture(scope="module")
def cells(native):
    """Queues cells as Run All does, and returns how each ended."""
    manager, client = start_new_kernel(kernel_name="python3", startup_timeout=120)

    def queue(*sources):
        ends = dict.fromkeys(client.execute(source) for source in sources)
        while None in ends.values():
            reply = client.get_shell_msg(timeout=300)
            if (request := reply["parent_header"]["msg_id"]) in ends:  # a slow start leaves others
                ends[request] = reply["content"].get("ename", reply["content"]["status"])
        return list(ends.values())

    try:
        assert queue(PREPARE) == ["ok"]
        yield queue
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.slow
@pytest.mark.parametrize(("calls", "magic"), [(1, ""), (3, ""), (1, "%%capture\n")])
def test_the_call_returns_and_the_rest_stops(cells, calls, magic):
    loop = f"{magic}models.clear()\nfor _ in range({calls}): models.append(run(callback=stop))"

    assert cells(loop, "ran.append(1)") == ["KeyboardInterrupt", "aborted"]

    check = "assert (models, ran) == ([interrupted_model], []) and not run().interrupted"
    while (ends := cells(check)) == ["aborted"]:  # the kernel drops requests for a moment
        pass
    assert ends == ["ok"]


STOP_TWICE_IN = """
import time
from unittest import mock
from nbkit.recsys.serve import array_file
from nbkit.widgets import training
usual = {0}.{1}
def slow(*arguments):
    stop(0, 0), time.sleep(1.1), stop(0, 0)
    return usual(*arguments)
with mock.patch.object({0}, "{1}", slow):
    model = run(out={2!r})
"""


@pytest.mark.slow
@pytest.mark.parametrize("busy", ["training._Curves.draw", "array_file.write"])
def test_stop_twice_while_it_draws_or_saves_leaves_the_model_and_its_file(cells, tmp_path, busy):
    out = str(tmp_path / "m.nbkit")

    assert cells(STOP_TWICE_IN.format(*busy.rsplit(".", 1), out)) == ["KeyboardInterrupt"]

    check = f"assert model is interrupted_model and nbkit.load_model({out!r}).state; del model"
    while (ends := cells(check)) == ["aborted"]:
        pass
    assert ends == ["ok"]
