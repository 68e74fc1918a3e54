"""The model file gives back what was saved, or a clear error; never something else."""

import errno
import io
import json
import pickle
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nbkit
from nbkit import NbkitError
from nbkit.recsys.evaluate.scorers import Embeddings
from nbkit.recsys.serve.array_file import DOCUMENT
from support import ROOT, here
from support.models import contents, dataset, quick, shop

REFUSALS = {"damaged-model", "not-a-model", "newer-format"}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 99) | st.floats(0, 9) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def model(native):
    return quick(shop(users=12, items=24), recdim=2, epochs=2)


@pytest.fixture(scope="module")
def whole(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "whole.nbkit"
    model.save(path)
    return path.read_bytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.nbkit"


def members(whole):
    with zipfile.ZipFile(io.BytesIO(whole)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, whole, edit=lambda document: None, **changed):
    """A sound zip with other contents, as another program or release might write."""
    files = members(whole)
    document = json.loads(files[DOCUMENT])
    edit(document)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {**files, DOCUMENT: json.dumps(document), **changed}.items():
            archive.writestr(name, content)
    return path


def npy(array):
    np.save(file := io.BytesIO(), array, allow_pickle=True)
    return file.getvalue()


def use(model):
    user, item = model.data.users[-1], model.data.items[-1]
    lists = model.recommend(user), model.similar(item), model.explain(user, item)
    return str(model), lists, model.recommend_for_basket([item])


@given(
    users=st.lists(st.text(max_size=6), min_size=1, max_size=5, unique=True),
    items=st.dictionaries(st.text(max_size=6), st.text(max_size=6), min_size=1, max_size=5),
    width=st.integers(1, 3),
    validation=st.booleans(),
    seed=st.integers(0, 2**64 - 1),
)
def test_any_ids_and_any_bits_come_back(model, path, users, items, width, validation, seed):
    rng = np.random.default_rng(seed)
    part = rng.integers(4, size=(len(users), len(items)))
    texts = {"users": users, "items": list(items), "item_names": list(items.values())}
    data = dataset(part == 0, part == 1, part == 2 if validation else None, notes=users, **texts)
    tables = (
        rng.integers(2**32, size=(len(ids), width), dtype="u4").view("f4")
        for ids in (users, items, items)
    )
    state = {"none": np.empty(0, "f4"), "later": rng.integers(2**64, size=(2, 1, 2), dtype="u8")}
    changed = {"embeddings": Embeddings(*tables), "settings": {"seed": seed, "topks": []}}
    saved = replace(model, data=data, state=state, **changed)

    saved.save(path)

    assert contents(nbkit.load_model(path)) == contents(saved)
    use(nbkit.load_model(path))


@settings(max_examples=10 * settings().max_examples)
@given(st.randoms(use_true_random=True), st.sampled_from([0, 1, 1, 4, 512]), st.integers(0, 3))
def test_damage_anywhere_is_refused_or_harmless(model, whole, path, rng, removed, added):
    at = rng.randrange(len(whole))
    filling = rng.randbytes(removed if added > 1 else added)
    path.write_bytes(whole[:at] + filling + whole[at + removed :])

    try:
        outcome = contents(nbkit.load_model(path)) == contents(model)
    except NbkitError as refusal:
        outcome = refusal.finding.code in REFUSALS
    assert outcome


@given(st.floats(0, 1, exclude_max=True))
def test_a_file_cut_short_is_refused(whole, path, share):
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(NbkitError, match="damaged"):
        nbkit.load_model(path)


@settings(max_examples=5 * settings().max_examples)
@given(st.randoms(use_true_random=True), JSON)
def test_any_value_in_the_document_is_refused_or_usable(whole, path, rng, value):
    def edit(node):
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if node[key] and isinstance(node[key], (dict, list)) and rng.random() < 0.8:
            edit(node[key])
        elif rng.random() < 0.2:
            del node[key]
        else:
            node[key] = value

    try:
        loaded = nbkit.load_model(rewrite(path, whole, edit))
    except NbkitError as refusal:
        code = refusal.finding.code
    else:
        code = use(loaded) and "usable"
    assert code in {"usable", *REFUSALS}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("train/items", lambda a: a + 24),
        ("train/items", lambda a: -a),
        ("train/items", lambda a: a * 0),
        ("train/items", lambda a: a + 0.5),
        ("test/offsets", lambda a: a[::-1]),
        ("test/offsets", lambda a: np.r_[0, 10**9, a[2:]]),
        ("validation/offsets", lambda a: a[1:]),
        ("vectors/users", lambda a: a[1:]),
        ("vectors/pulls", lambda a: a[:, 1:]),
        ("vectors/items", lambda a: a.astype(str)),
    ],
)
def test_arrays_that_do_not_fit_are_refused(whole, path, name, change):
    array = change(np.load(io.BytesIO(whole))[name])
    with pytest.raises(NbkitError, match="damaged"):
        nbkit.load_model(rewrite(path, whole, **{f"{name}.npy": npy(array)}))


def test_a_header_that_claims_terabytes_allocates_nothing(whole, path):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(NbkitError, match="not as long as its header says"):
        nbkit.load_model(rewrite(path, whole, **{"vectors/users.npy": file.getvalue()}))


def test_another_byte_order_and_layout_read_the_same(model, whole, path):
    array = np.asfortranarray(model.item_vectors.numpy().astype(">f4"))
    loaded = nbkit.load_model(rewrite(path, whole, **{"vectors/items.npy": npy(array)}))
    assert contents(loaded) == contents(model)


def test_a_pickle_is_never_opened(whole, path, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "plain.pkl").write_bytes(pickle.dumps(Trap()))
    torch.save(Trap(), tmp_path / "torch.pt")
    rewrite(path, whole, **{"state/table.npy": npy(np.array([Trap()]))})

    for name in ("plain.pkl", "torch.pt", path.name):
        with pytest.raises(NbkitError, match=r"not an nbkit model|not numbers"):
            nbkit.load_model(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["absent", "."])
def test_no_file_is_a_clear_error(tmp_path, name):
    with pytest.raises(NbkitError, match="cannot be read"):
        nbkit.load_model(tmp_path / name)


def test_a_newer_format_names_the_release_to_get(whole, path):
    def edit(document):
        document.clear()
        document.update(format=4, nbkit="9.1")

    with pytest.raises(NbkitError, match=r"(?s)format 4.*Upgrade nbkit to 9\.1"):
        nbkit.load_model(rewrite(path, whole, edit))


@pytest.mark.parametrize("later", [{"dropout": 0.1}, {"loss": "hinge"}])
def test_a_later_setting_or_loss_recommends_but_does_not_resume(model, whole, path, later):
    def edit(document):
        document["run"]["settings"].update(later)
        document["arrays"].append("later/table")
        document["later"] = document["data"]["later"] = document["run"]["later"] = 1

    rewrite(path, whole, edit, **{"later/table.npy": npy(np.ones(3))})

    assert use(nbkit.load_model(path)) == use(model)
    with pytest.raises(NbkitError, match="newer nbkit"):
        quick(model.data, recdim=2, out=path, resume=True)


@pytest.mark.slow
def test_a_model_larger_than_memory_is_refused(model, path, monkeypatch):
    replace(model, state={"large": np.zeros(2**26 + 1, "u1")}).save(path)
    monkeypatch.setattr("nbkit.host.Host.free_memory", lambda host: 10**7)
    with pytest.raises(NbkitError, match="of memory is free"):
        nbkit.load_model(path)


@pytest.mark.parametrize(
    "copy",
    [
        lambda whole: whole.replace(b"\n", b"\r\n"),
        lambda whole: whole.decode(errors="replace").encode(),
        lambda whole: b"version https://git-lfs.github.com/spec/v1\n",
    ],
)
def test_a_file_that_travelled_as_text_is_refused(whole, path, copy):
    path.write_bytes(copy(whole))
    with pytest.raises(NbkitError, match="damaged"):
        nbkit.load_model(path)


FORMAT_1 = ROOT / "tests/formats/model-1.nbkit"  # interrupted in its third epoch; never rewrite it


def test_format_1_recommends_as_it_did():
    model = nbkit.load_model(FORMAT_1)

    for found, expected in [
        (model.recommend("u001", 3), {"0038": 0.033358, "0041": 0.032257, "0006": 0.031396}),
        (model.recommend_for_basket(["0001", "0004"], 2), {"0016": 0.015162, "0019": 0.014252}),
        (model.similar("0002", 2), {"0029": 0.774481, "0035": 0.724172}),
        (model.explain("u001", "0001", 2), {"0022": 0.000471, "0034": 0.00006}),
    ]:
        assert [entry.item for entry in found] == list(expected)
        assert [entry.score for entry in found] == pytest.approx([*expected.values()], abs=2e-6)
    assert model.data.item_names[1:4] == ["茶壶", "Crème brûlée", "=1+1"]
    assert (model.best_epoch, model.interrupted) == (2, True)
    assert "0.5556" in str(model)


def test_format_1_resumes_as_it_did(native, path):
    shutil.copy(FORMAT_1, path)

    model = nbkit.train(nbkit.load_model(path).data, out=path, resume=True, device="cpu")

    losses = [0.6860107, 0.6765044, 0.6589885, 0.6454093]
    assert [epoch["loss"] for epoch in model.epochs] == pytest.approx(losses, abs=1e-5)


def test_format_3_recommends_and_resumes_as_it_did(native, path):
    shutil.copy(FORMAT_1.with_name("model-3.nbkit"), path)
    data = nbkit.load_dataset(FORMAT_1.with_name("dated.csv"), min_rating=2)

    listed = [entry.item for entry in nbkit.load_model(path).recommend("u1", 20)]
    model = nbkit.train(data, epochs=3, out=path, resume=True, device="cpu", progress=False)

    assert listed == ["p9", "p0", "p2", "p4", "p6", "p8", "p10", "p12", "p14", "p16", "p18"]
    assert [epoch["loss"] for epoch in model.epochs] == pytest.approx(
        [4.0516289, 3.6488625, 3.3690441], abs=1e-5
    )


@pytest.mark.parametrize("source", ["orders.csv", "."])
def test_no_folder_of_this_machine_is_in_the_file(native, tmp_path, path, source):
    (folder := tmp_path / "secret client" / "shop").mkdir(parents=True)
    rows = [f"u{n % 7},p{n % 11},01/02/2024" for n in range(50)]  # a note names the file
    (folder / "orders.csv").write_text("\n".join(["user,item,date", *rows]))
    (folder / "products.csv").write_text("item,name\np1,Tea\n")

    model = quick(
        folder / source, names=folder / "products.csv", split="random", refit=True, out=path
    )

    assert "secret client" in " ".join(model.data.notes)
    assert b"secret client" not in path.read_bytes()
    with pytest.raises(NbkitError, match="data that the model was trained on"):
        nbkit.load_model(path).save(folder / "products.csv")


@pytest.mark.parametrize(
    "failure", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory")]
)
@pytest.mark.parametrize("where", ["json.loads", "numpy.lib.format.read_array", "numpy.ones"])
def test_running_out_of_memory_is_not_called_damage(monkeypatch, where, failure):
    def fail(*arguments, **options):
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr(where, fail)
        with pytest.raises(NbkitError) as refusal:
            nbkit.load_model(FORMAT_1)
    assert refusal.value.finding.code == "out-of-memory"


def test_a_remedy_names_the_keyword_in_python_and_the_flag_in_a_shell(path):
    with pytest.raises(NbkitError, match="wrote to out="):
        nbkit.load_model(path)
    with pytest.raises(NbkitError, match="wrote to --out"):
        here("recommend", path)
