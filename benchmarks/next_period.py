"""Compare the score that a run reports with the score that its lists then get.

    python benchmarks/next_period.py orders.csv [--core 5]

The latest fifth of the interactions is the future, which no run sees. The best preset trains on
the rest, under each split, and its top 20 is scored on the future's known users and items.
"""

import argparse

import numpy as np

import nbkit

parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
parser.add_argument("dataset")
parser.add_argument("--core", type=int, default=1)
parser.add_argument("--device", default="cpu")
options = parser.parse_args()

data = nbkit.load_dataset(options.dataset, core=options.core, split="time", validation_share=0)
users, items = data.train.nonzero()
past = {
    "user": [data.users[user] for user in users],
    "item": [data.items[item] for item in items],
    "time": data.times_of(data.train),
}
future = {
    user: {data.items[item] for item in row.indices}
    for user, row in zip(data.users, data.test)
    if row.nnz
}
for split in ("auto", "random"):
    model = nbkit.train(past, preset="best", split=split, device=options.device, progress=False)
    lists = model.recommend_all(20)
    recalls = [
        len(bought & {entry.item for entry in lists[user]}) / len(bought)
        for user, bought in future.items()
    ]
    print(
        f"--split {split}: recall@20 reported {model.metrics['recall@20']:.3f}, "
        f"in the next period {np.mean(recalls):.3f} ({len(recalls):,} users)",
        flush=True,
    )
