"""The commands that make a first report from an NPU."""

from support import here
from support.dgl_cases import need_dgl


def test_the_full_check_passes():
    (device,) = here("check", "--device", "npu", "--full")["devices"]

    results = device["full"]["results"]
    assert {result["dtype"] for result in results} >= {"float32", "float16", "bfloat16"}
    assert all(result["passed"] for result in results)


def test_bench_times_nbkit_and_says_why_not_torchs_sparse_product(dataset):
    need_dgl()

    result = here("bench", "--device", "npu", "--dataset", dataset, "--rounds", 1, "--recdim", 8)

    assert (result["device"], result["backend"]) == ("npu:0", "vendor-npu")
    assert [entry["name"] for entry in result["step"]] == ["nbkit"]
    assert len(result["operators"]) == 5
    assert "addmm" in result["absent"]["torch-csr in copy_u_sum"]
