"""A program that knows no device but "cuda". Its argument is where that should turn out to be."""

import io
import sys

import torch

assert torch.cuda.is_available()  # before DGL is imported

import dgl  # noqa: E402
from torch.cuda.amp import GradScaler, autocast  # noqa: E402

expected, cuda = torch.device(sys.argv[1]), torch.device("cuda:0")
torch.cuda.set_device(0)
torch.cuda.manual_seed_all(0)
assert (torch.cuda.device_count(), torch.cuda.current_device()) == (1, 0)
assert isinstance(torch.cuda.get_device_name(0), str)

x = torch.ones(4, 3)
ring = dgl.graph(([0, 1, 2, 3], [1, 2, 3, 0]))
ring.ndata["x"] = x
sampler = dgl.dataloading.NeighborSampler([1], prefetch_node_feats=["x"])
loader = dgl.dataloading.DataLoader(ring, ring.nodes().cuda(), sampler, "cuda", use_uva=True)
made = {
    "cuda()": x.cuda(),
    "cuda(0)": x.cuda(0, non_blocking=True),
    "to(name)": x.to("cuda:0", torch.float16),
    "to(device)": x.to(device=cuda),
    "to(number)": x.to(0),
    "pinned": x.pin_memory().cuda(),
    "zeros": torch.zeros(2, device="cuda"),
    "tensor": torch.tensor([1], device=cuda),
    "like": torch.ones_like(x, device=0),
    "new": x.new_zeros(2, device="cuda"),
    "FloatTensor": torch.cuda.FloatTensor([1.0]),
    "type": x.type(torch.cuda.LongTensor),
    "Module.cuda": torch.nn.Linear(1, 1).cuda().weight,
    "Module.to": torch.nn.Linear(1, 1).to(0).weight,
    "Module(device=)": torch.nn.Linear(1, 1, device="cuda").weight,
    "graph.to": ring.to("cuda").ndata["x"],
    "graph.to(number)": ring.to(0),
    "graph(device=)": dgl.graph(([0], [1]), device=cuda),
    "rand_graph": dgl.rand_graph(3, 2, device="cuda:0"),
    "DataLoader": next(iter(loader))[2][0].srcdata["x"],
    "NodeEmbedding": dgl.nn.NodeEmbedding(2, 2, "cuda_only", device="cuda").weight,
}
with torch.device("cuda"):
    made["with device"] = torch.ones(1)
if expected.type == "cpu":  # a mock device has no storage to load into, and no generator
    saved = io.BytesIO()
    torch.save(x, saved)
    made["map_location"] = torch.load(io.BytesIO(saved.getvalue()), map_location="cuda:0")
    made["Generator"] = torch.Generator("cuda")
    assert isinstance(torch.default_generator, torch.Generator)
wrong = {name: value.device for name, value in made.items() if value.device != expected}
assert not wrong, wrong
assert made["cuda()"].is_cuda
assert made["type"].dtype is torch.int64


@torch.jit.script
def scripted(n: int):
    return torch.zeros(n).to(torch.int64)


assert scripted(2).tolist() == [0, 0]

layer = dgl.nn.GraphConv(3, 2).cuda()
optimizer, scaler = torch.optim.SGD(layer.parameters(), lr=0.1), GradScaler(init_scale=4.0)
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
start.record()
with torch.cuda.nvtx.range("step"), torch.cuda.device(0), autocast(dtype=torch.bfloat16):
    assert (x.cuda() @ layer.weight).dtype is torch.bfloat16
    loss = layer(ring.to(cuda), x.cuda()).float().sum()
scaler.scale(loss).backward()
scaler.step(optimizer)
end.record()
torch.cuda.synchronize()
torch.cuda.empty_cache()
assert start.elapsed_time(end) >= 0 <= torch.cuda.max_memory_allocated()
print(scaler.is_enabled(), [round(value, 3) for value in layer.bias.tolist()])
