"""Runs the functions that support.pyg sends. It imports only torch, so any Python can run it.

With the argument "npu", it moves their tensors to the mock NPU and back.
"""

import os
import pickle
import sys
import traceback

import torch


def each_tensor(change, value):
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: each_tensor(change, part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        parts = [each_tensor(change, part) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    return value


def run(function, args, options, device="cpu"):
    """Call `function` on copies of its arguments, with torch's generator seeded."""

    def copied(tensor):
        return tensor.detach().clone().to(device).requires_grad_(tensor.requires_grad)

    args, options = each_tensor(copied, (args, options))
    torch.manual_seed(0)
    return each_tensor(lambda tensor: tensor.detach().cpu(), function(*args, **options))


def serve(device):
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    while sys.stdin.buffer.peek(1):
        source, name, args, options = pickle.load(sys.stdin.buffer)
        try:
            names = {"torch": torch}
            exec(source, names)
            answer = pickle.dumps((True, run(names[name], args, options, device)))
        except Exception as failure:
            kinds = [kind for kind in type(failure).__mro__ if kind.__module__ == "builtins"]
            answer = pickle.dumps((False, kinds[0](traceback.format_exc())))
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1:] == ["npu"]:
        from support import mock_npu

        serve(mock_npu.device)
    else:
        serve("cpu")
