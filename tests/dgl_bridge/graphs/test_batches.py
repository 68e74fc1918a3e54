import pytest
import torch

from support import mock_device
from support.dgl_worker import MOCK_NPU, on


def molecules(dgl):
    generator = torch.Generator().manual_seed(0)
    ends = [tuple(torch.randint(size, (2, 20), generator=generator)) for size in (5, 9, 7)]
    batch = dgl.batch([dgl.graph(pair, num_nodes=size) for pair, size in zip(ends, (5, 9, 7))])
    batch.ndata["h"] = torch.randn(21, 4, generator=generator)
    batch.edata["w"] = torch.randn(60, 2, generator=generator)
    return batch


def described(g):
    features = [data[name] for data in (g.ndata, g.edata) for name in sorted(data)]
    return [*g.edges(), g.batch_num_nodes(), g.batch_num_edges(), *features]


def removing(dgl, g):
    return described(dgl.remove_edges(g, torch.arange(5, 30, device=g.device), store_ids=True))


def adding(dgl, g):
    ids = torch.arange(19, 23, device=g.device)  # two of them are new nodes
    return described(dgl.add_edges(g, ids, ids[:1]))


def dropped(dgl, g):
    with torch.device("cpu"):  # DropEdge draws on torch's default device
        return dgl.DropEdge(0.3)(g)


STEPS = {  # each with the downloads that it needs
    "sum": (lambda dgl, g: [dgl.sum_nodes(g, "h"), dgl.mean_edges(g, "w")], 0),
    "max": (lambda dgl, g: [dgl.max_nodes(g, "h")], 0),
    "softmax": (lambda dgl, g: [dgl.softmax_nodes(g, "h")], 0),
    "broadcast": (lambda dgl, g: [dgl.broadcast_nodes(g, dgl.mean_nodes(g, "h"))], 0),
    "self loops": (lambda dgl, g: described(dgl.add_self_loop(g)), 0),
    "drop": (lambda dgl, g: described(dropped(dgl, g)), 0),
    "drop and pool": (lambda dgl, g: [dgl.sum_edges(dropped(dgl, g), "w")], 0),
    "remove": (removing, 1),
    "add": (adding, 2),
}


@on("gpu", MOCK_NPU)
@pytest.mark.parametrize("name", STEPS)
def test_a_new_batch_gives_the_cpus_result_with_no_needless_wait(dgl, device, name):
    step, downloads = STEPS[name]
    step(dgl, dgl.batch([molecules(dgl)] * 2).to(device))  # the first use may check the kernels
    torch.manual_seed(0)
    expected = step(dgl, molecules(dgl))
    batch = molecules(dgl).to(device).materialize_data()
    torch.manual_seed(0)
    mock_device.copies.clear()

    found = step(dgl, batch)

    assert mock_device.copies["downloads"] <= downloads
    assert mock_device.copies["reads"] == 0
    assert {each.device for each in found} == {batch.device}
    torch.testing.assert_close([each.cpu() for each in found], expected)
    torch.testing.assert_close([each.cpu() for each in described(batch)], described(molecules(dgl)))


@on("gpu", MOCK_NPU)
def test_sizes_that_are_edited_on_the_device_are_read_from_it(dgl, device):
    host = molecules(dgl)
    batch = host.to(device)
    batch.ndata["one"] = torch.ones(21, device=device)

    host.batch_num_nodes().zero_()
    assert dgl.sum_nodes(batch, "one").tolist() == [5, 9, 7]
    batch.batch_num_nodes().fill_(7)
    assert dgl.sum_nodes(batch, "one").tolist() == [7, 7, 7]
