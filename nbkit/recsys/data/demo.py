"""The `demo` data: a synthetic bookshop, generated from a seed.

Every reader likes two genres, and within each leans towards one subject. Some books sell better
than others, so popularity scores something, but only a model that finds the tastes scores well.
"""

from __future__ import annotations

import numpy as np

from nbkit.recsys.data.dataset import Dataset, pairs_matrix

READERS = 1200
HELD_OUT = 0.2

# A genre's titles are each of its eight patterns filled with each of its six subjects.
GENRES = {
    "science fiction": (
        "Signal from {}|Last Ship to {}|The {} Colony|Orbit of {}|Beyond {}|{} Station"
        "|The Ice of {}|Return to {}",
        "Mars|Europa|Titan|Vega|Andromeda|Neptune",
    ),
    "mystery": (
        "Murder at the {}|The {} Alibi|Footprints at the {}|The {} Cipher|Midnight at the {}"
        "|The {} Witness|Poison at the {}|The {} Affair",
        "Abbey|Harbour|Opera|Vineyard|Museum|Lighthouse",
    ),
    "cooking": (
        "Simply {}|{} for Two|The Art of {}|Weeknight {}|{} from Scratch|A Year of {}"
        "|{} on a Budget|Festive {}",
        "Bread|Noodles|Curry|Soup|Dumplings|Cake",
    ),
    "travel": (
        "Walking {}|{} by Train|A Winter in {}|Hidden {}|{} on Two Wheels|Letters from {}"
        "|The Coast of {}|Lost in {}",
        "Iceland|Japan|Peru|Morocco|Vietnam|Portugal",
    ),
    "fantasy": (
        "The {}'s Crown|Song of the {}|The Last {}|{} Rising|Heir of the {}|The {} Gate"
        "|Oath of the {}|The Silver {}",
        "Dragon|Phoenix|Griffin|Wizard|Giant|Kraken",
    ),
    "gardening": (
        "Growing {}|{} in Pots|The Book of {}|{} from Seed|Caring for {}|Heirloom {}"
        "|{} for Small Spaces|Prize {}",
        "Roses|Tomatoes|Herbs|Orchids|Apples|Ferns",
    ),
    "history": (
        "The Rise of {}|Daily Life in {}|The Fall of {}|{} at War|Merchants of {}|Unearthing {}"
        "|An Atlas of {}|Builders of {}",
        "Rome|Babylon|Carthage|Byzantium|Angkor|Venice",
    ),
    "computing": (
        "Learning {}|{} in Depth|Practical {}|{} by Example|Thinking in {}|Faster {}"
        "|Testing {}|A Primer on {}",
        "Graphs|Compilers|Databases|Networks|Algorithms|Kernels",
    ),
}


def demo() -> Dataset:
    rng = np.random.RandomState(2020)  # the one NumPy generator whose stream never changes
    books = [
        (f"{pattern.format(subject)} ({name})", g, s)
        for g, (name, (patterns, subjects)) in enumerate(GENRES.items())
        for s, subject in enumerate(subjects.split("|"))
        for pattern in patterns.split("|")
    ]
    titles = [title for title, _, _ in books]
    genre, subject = np.array([book[1:] for book in books]).T
    sales = rng.lognormal(sigma=0.6, size=len(books))

    train: list[tuple[int, int]] = []
    test: list[tuple[int, int]] = []
    for reader in range(READERS):
        taste = np.ones(len(books))
        for liked in rng.choice(len(GENRES), 2, replace=False):
            taste[genre == liked] = 25
            taste[(genre == liked) & (subject == rng.randint(subject.max() + 1))] = 150
        chance = taste * sales
        bought = rng.choice(len(books), rng.randint(10, 31), replace=False, p=chance / chance.sum())
        rng.shuffle(bought)
        held = round(HELD_OUT * len(bought))
        test += [(reader, book) for book in bought[:held]]
        train += [(reader, book) for book in bought[held:]]

    shape = READERS, len(books)
    return Dataset(
        name="demo (synthetic bookshop)",
        train=pairs_matrix(np.array(train).T, shape),
        test=pairs_matrix(np.array(test).T, shape),
        users=[f"reader-{n}" for n in range(READERS)],
        items=[f"book-{n}" for n in range(len(books))],
        item_names=titles,
    )
