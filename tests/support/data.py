"""What the tests of the readers share."""

import zipfile

from nbkit import load_dataset


def pairs(data, *matrices):
    """As ids; of every part, unless some are given."""
    matrices = matrices or (data.train, data.validation, data.test)
    found = (zip(*matrix.nonzero()) for matrix in matrices if matrix is not None)
    return {(data.users[u], data.items[i]) for part in found for u, i in part}


def saved(folder, content, name="data.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def read(folder, content, name="data.csv", **options):
    return load_dataset(saved(folder, content, name), **{"split": "none", **options})


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path
