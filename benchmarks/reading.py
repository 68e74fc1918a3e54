"""Time and peak memory from a CSV to a split graph, beside pandas reading the same file as text.

    python benchmarks/reading.py FOLDER [--rows 1000000 10000000] [--rounds 3]

The files are written to FOLDER once. Each reading is a process of its own, timed after its
imports, and the readers take turns.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

READERS = {
    "nbkit": (
        "import nbkit, nbkit.recsys.data.loading, nbkit.recsys.data.readers.formats",
        "nbkit.load_dataset(path)",
    ),
    "pandas": ("", "pandas.read_csv(path, dtype=str)"),
    "objects": ("", "pandas.read_csv(path, dtype=object)"),  # what dtype=str was before pandas 3
}
PROGRAM = """
import json, re, sys, time, pandas
{}
path, start = sys.argv[1], time.perf_counter()
result = {}
seconds = time.perf_counter() - start
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps([seconds, peak]))
"""


def write(path: Path, rows: int) -> None:
    """A shop's log in order of time: 20 rows a user, 100 an item, and a few of each far ahead."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    rng = np.random.RandomState(0)

    def ids(prefix: str, count: int) -> pa.Array:
        drawn = rng.permutation(count)[(count * rng.random_sample(rows) ** 2).astype(int)]
        return pc.binary_join_element_wise(prefix, pa.array(drawn).cast(pa.string()), "")

    columns = {
        "user_id": ids("u", rows // 20),
        "item_id": ids("p", rows // 100),
        "rating": rng.randint(1, 6, rows),
        "timestamp": np.sort(rng.randint(1_500_000_000, 1_700_000_000, rows)),
    }
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def measure(reader: str, path: Path) -> list[float]:
    command = [sys.executable, "-c", PROGRAM.format(*READERS[reader]), str(path)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for rows in options.rows:
        path = options.folder / f"{rows}.csv"
        if not path.exists():
            write(path, rows)
        runs = [[measure(reader, path) for reader in READERS] for _ in range(options.rounds)]
        for reader, results in zip(READERS, zip(*runs)):
            seconds, peaks = zip(*results)
            sys.stdout.write(
                f"{rows:>11,} rows  {reader:8}{median(seconds):6.2f} s "
                f"({min(seconds):.2f} to {max(seconds):.2f}){max(peaks) / 1e6:7,.0f} MB\n"
            )


if __name__ == "__main__":
    main()
