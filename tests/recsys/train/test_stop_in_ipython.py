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
        for source in sources:
            client.execute(source)
        replies = [client.get_shell_msg(timeout=300)["content"] for _ in sources]
        return [reply.get("ename", reply["status"]) for reply in replies]

    try:
        assert queue(PREPARE) == ["ok"]
        yield queue
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.slow
@pytest.mark.parametrize("calls", [1, 3])
def test_the_call_returns_and_the_rest_stops(cells, calls):
    loop = f"models.clear()\nfor _ in range({calls}): models.append(run(callback=stop))"

    assert cells(loop, "ran.append(1)") == ["KeyboardInterrupt", "aborted"]

    check = "assert (models, ran) == ([interrupted_model], []) and not run().interrupted"
    while (ends := cells(check)) == ["aborted"]:  # the kernel drops requests for a moment
        pass
    assert ends == ["ok"]
