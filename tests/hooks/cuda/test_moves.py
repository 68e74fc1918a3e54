"""Under a mapping to the CPU, moves copy as on a GPU. Each case also runs on a GPU, to prove it."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

from nbkit.hooks import cuda, registry


@pytest.fixture(autouse=True, params=["mapped", "gpu"])
def _cuda(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu")
        with torch.device("cpu"), torch.cuda.device(0):  # the cases say cuda and cuda:0
            yield
        return
    cuda.choose("cpu")
    with registry.enabled(cuda.LIBRARY):
        cuda.LIBRARY.attach()
        yield
    cuda.LIBRARY.detach()


def step(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(1, 1).cuda()).sum().backward()
    optimizer.step()


def one_weight():
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    return model


@pytest.mark.parametrize(
    "keep",
    [
        lambda x: x.cpu(),
        lambda x: x.to("cpu"),
        lambda x: x.to(device=torch.device("cpu")),
        lambda x: torch.from_numpy(x.cpu().numpy()),
    ],
)
def test_early_stopping_restores_the_best_weights(keep):
    model = one_weight()
    optimizer = torch.optim.SGD(model.cuda().parameters(), lr=5)
    best = {name: keep(value) for name, value in model.state_dict().items()}

    step(model, optimizer)
    assert model.weight.item() == -4
    model.load_state_dict(best)

    assert model.weight.item() == 1


def test_an_optimizer_leaves_the_state_that_it_was_given_alone():
    model = one_weight().to("cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)
    step(model, optimizer)
    momentum = optimizer.state[model.weight]["momentum_buffer"].cpu()

    optimizer.load_state_dict(
        {**optimizer.state_dict(), "state": {0: {"momentum_buffer": momentum}}}
    )
    step(model, optimizer)

    assert (momentum.item(), model.weight.item()) == (1, -1.5)


MOVES = [
    lambda x: x.cuda(),
    lambda x: x.cpu(),
    lambda x: x.to("cuda:0"),
    lambda x: x.to("cpu"),
    lambda x: torch.as_tensor(x, device="cuda"),
]
GOES_TO = ["cuda", "cpu", "cuda", "cpu", "cuda"]


@pytest.mark.parametrize("seed", range(5))
def test_a_write_reaches_the_tensors_that_no_copy_has_separated(seed):
    chance = random.Random(seed)
    tensors = [torch.zeros(2), torch.zeros(2, device="cuda")]
    places = [("cpu", 0), ("cuda", 1)]  # each tensor's side, and a number for its memory
    for _ in range(30):
        source, move = chance.randrange(len(tensors)), chance.randrange(len(MOVES))
        tensors.append(MOVES[move](tensors[source][:]))
        stays = places[source][0] == GOES_TO[move]
        places.append(places[source] if stays else (GOES_TO[move], len(places)))

    for value, (written, place) in enumerate(zip(tensors, places), start=1):
        written.fill_(value)
        assert [x[0].item() == value for x in tensors] == [other == place for other in places]


def test_data_from_numpy_and_results_are_copied():
    array, model = np.zeros((1, 1), np.float32), one_weight().cuda()
    out = model(torch.ones(1, 1).cuda()).detach()

    torch.from_numpy(array).cuda().add_(1)
    torch.from_numpy(array).to(out.device).add_(1)
    torch.as_tensor(array, device="cuda").add_(1)
    nn.Embedding.from_pretrained(torch.from_numpy(array)).to(0).weight.add_(1)
    out.cpu().add_(1)

    assert (array.item(), out.item()) == (0, 1)


def test_a_move_that_would_not_copy_keeps_a_parameter_a_leaf():
    model, x = one_weight().cuda(), torch.ones(1).cuda()
    on_the_gpu = [
        model.weight,
        copy.deepcopy(model).weight,
        nn.Parameter(x * 2),
        torch.ones(1, device="cuda", requires_grad=True),
        torch.ones(1, device=x.device, requires_grad=True),
    ]
    on_the_host = nn.Parameter(torch.ones(1))

    assert all(p.cuda() is p.to("cuda") is p.to(x.device) is p.to(x) is p for p in on_the_gpu)
    assert on_the_host.cpu() is on_the_host.to(torch.ones(1).device) is on_the_host
    assert (on_the_host.cuda().is_leaf, model.weight.cpu().is_leaf) == (False, False)


def test_a_module_is_copied_once_however_often_it_is_moved():
    model = nn.BatchNorm1d(1)
    before = model.state_dict()
    after = model.cuda().state_dict()

    model.to("cuda").cuda().running_mean.to(model.weight.device).add_(1)
    model.cpu().running_mean.add_(1)

    assert [state["running_mean"].item() for state in (before, after)] == [0, 1]
    assert model.running_mean.item() == 2
