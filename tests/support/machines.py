"""Machines that cannot be had here, as a Host would see them."""

import fnmatch

from nbkit.host import Host, Outcome
from nbkit.machine import Python, System
from nbkit.survey import survey

NUMERIC = {"numpy": "2.1.3", "scipy": "1.16.3", "matplotlib": "3.10.0"}
CARDS = {
    "P100": ("Tesla P100-PCIE-16GB", "6.0"),
    "V100": ("Tesla V100-SXM2-16GB", "7.0"),
    "T4": ("Tesla T4", "7.5"),
    "4090": ("NVIDIA GeForce RTX 4090", "8.9"),
    "H100": ("NVIDIA H100 80GB HBM3", "9.0"),
    "5090": ("NVIDIA GeForce RTX 5090", "12.0"),
}


def smi_table(cards, driver):
    rows = [f"{CARDS[card][0]}, {driver}, {CARDS[card][1]}, 15360 MiB" for card in cards]
    return "\n".join(["name, driver_version, compute_cap, memory.total [MiB]", *rows, ""])


class RecordedHost(Host):
    def __init__(
        self,
        cards=(),
        driver="580.82.07",
        *,
        programs=(),
        variables=(),
        paths=(),
        packages=(),
        cuda=None,
        python="3.12.1",
        glibc="2.35",
        arch="x86_64",
    ):
        """`programs` maps a name to its Outcome, or to a function of the arguments."""
        self.programs = dict(programs)
        if cards:
            self.programs["nvidia-smi"] = Outcome(0, smi_table(cards, driver))
        self.variables, self.paths = dict(variables), paths
        self.packages = {"pip": "24.1.2", **dict(packages)}
        self.facts = cuda, python, glibc, arch

    @property
    def env(self):
        return self.variables

    def which(self, program):
        return program if program in self.programs else None

    def glob(self, pattern):
        return fnmatch.filter(self.paths, pattern)

    def run(self, argv, timeout, env=None):
        recorded = self.programs[argv[0]]
        return recorded(argv) if callable(recorded) else recorded

    def system(self):
        return System("Linux", self.facts[3], self.facts[2], "Some CPU", 2)

    def python(self):
        return Python(self.facts[1], "/usr/bin/python3", False)

    def package_version(self, name):
        return self.packages.get(name)

    def package_file(self, name, path):
        text = f"cuda: Optional[str] = {self.facts[0]!r}\nhip: Optional[str] = None\n"
        return text if name in self.packages else None


def machine(*args, **facts):
    return survey(RecordedHost(*args, **facts))
