"""A made-up vendor, as docs/architecture.md says to write one. test_new_vendor.py registers it."""

from nbkit.errors import Finding
from nbkit.machine import Device, Toolkit
from nbkit.vendors.known import KnownError
from nbkit.vendors.tools import ask, table_rows, tool_failure
from nbkit.vendors.vendor import Vendor


def devices(host):
    if not (smi := host.which("acme-smi")):
        return []
    outcome = ask(host, smi)
    rows = table_rows(outcome.output)
    if not rows:
        raise tool_failure("acme-smi", outcome)
    return [Device("apu", index, name, arch=arch) for index, (name, arch) in enumerate(rows)]


def toolkits(host):
    root = host.env.get("ACME_HOME")
    return [Toolkit("apu", "AcmeKit", "3.1", root=root, script=f"{root}/env.sh")] if root else []


def symptoms(machine):
    if "ACME_DEBUG" in machine.variables:
        yield Finding("acme-debug", "ACME_DEBUG slows every kernel.", "Run `unset ACME_DEBUG`.")


VENDOR = Vendor(
    "apu",
    "Acme APU",
    "apu",
    devices,
    toolkits,
    variables=("ACME_VISIBLE_DEVICES", "ACME_DEBUG"),
    plugin="torch_acme",
    needs=("acme-helper",),
    downloads="https://acme.example/wheels",
    arch_pattern=r"ac[0-9]+",
    example_arch="ac7",
    gres="apu",
    job_setup=lambda arch: [f"export ACME_ARCH={arch}"],
    symptoms=symptoms,
    errors=(KnownError("acme-hot", r"ACME_E42", "The APU overheated.", "Check its fan."),),
)
