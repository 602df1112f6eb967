"""Encoders at a site: what they give, what is kept, and what is said when they or their inputs are wrong."""

import io
import logging
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from tiny_encoders import MOST_TOKENS, image_encoder, memos, picture_folder, pictures, text_encoder, vectors_of

from peerfuse import InputError, Site
from peerfuse.experts.encoders import kept
from peerfuse.experts.encoders.encoder import Encoder
from peerfuse.experts.site import load_site
from peerfuse.tables.images import list_images, read_images
from peerfuse.tables.rows import Rows

pytest.importorskip("tokenizers")


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return text_encoder(tmp_path_factory.mktemp("encoders") / "tiny-texts")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return image_encoder(tmp_path_factory.mktemp("encoders") / "tiny-images")


@pytest.fixture
def encoded(monkeypatch):
    """How many items each call of an encoder was given, but for its two probes."""
    counts, encode = [], Encoder.encode

    def counted(self, items, progress=None):
        counts.extend([len(items)] if hasattr(self, "mark") else [])
        return encode(self, items, progress)

    monkeypatch.setattr(Encoder, "encode", counted)
    return counts


def test_a_text_s_vector_is_the_mean_of_its_tokens_in_any_company(texts):
    some = ["card0", *memos(70).memo, "loan1 word3"]
    np.testing.assert_allclose(Encoder(texts).encode(some), vectors_of(some), atol=1e-6)


def test_a_fingerprint_goes_by_what_an_encoder_does_and_not_by_its_name(texts, tmp_path):
    mark = Encoder(texts).mark
    assert mark.matches(Encoder(shutil.copytree(texts, tmp_path / "copy") / "model.onnx").mark)
    assert not mark.matches(Encoder(text_encoder(tmp_path / "tiny-texts", seed=1)).mark)
    assert mark.name == "tiny-texts"


def test_an_image_is_the_same_in_bytes_or_fractions_with_its_channels_first_or_last(images):
    encoder, some = Encoder(images), pictures(3)[0]
    expected = encoder.encode(list(some))
    np.testing.assert_allclose(encoder.encode(list(some.transpose(0, 3, 1, 2) / 255)), expected, atol=1e-6)
    with pytest.raises(InputError, match="don't normalise them"):
        encoder.encode(list(some / 127.5 - 1))


def test_each_row_is_encoded_once_and_one_that_has_gone_is_forgotten(texts, tmp_path, encoded):
    table = memos(30).drop_duplicates("memo")

    def start(rows):
        rows.to_csv(tmp_path / "train.csv", index=False)
        encoded.clear()
        site = load_site("a", Site(None, train_data="train.csv", encoder=texts), "y", tmp_path)
        np.testing.assert_allclose(site.encoder.vectors(site.train.rows), vectors_of(rows.memo), atol=1e-6)
        return sum(encoded)

    assert start(table[:20]) == 20
    assert start(table[:20]) == 0
    assert start(table[5:25]) == 5
    file = tmp_path / "state/encoded-a.npz"
    assert len(np.load(file)["vectors"]) == 20
    assert file.stat().st_mode & 0o077 == 0
    file.write_bytes(b"damaged")
    assert start(table[5:25]) == 20


def test_another_encoder_s_vectors_are_not_reused(texts, tmp_path):
    for seed, encoder in enumerate([texts, text_encoder(tmp_path / "other", seed=1)]):
        site = load_site("a", Site(None, train_data=memos(9), encoder=encoder, state_dir=tmp_path), "y")
        np.testing.assert_allclose(site.encoder.vectors(site.train.rows), vectors_of(memos(9).memo, seed), atol=1e-6)


def test_a_site_in_memory_leaves_no_file_and_reports_its_progress(texts, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(kept, "REPORT_SECONDS", 0)
    with caplog.at_level(logging.INFO, "peerfuse.encoder"):
        load_site("a", Site(None, train_data=memos(40), encoder=texts), "y", tmp_path)
    assert caplog.messages == ["site a, train_data: encoded 32 of 40", "site a, train_data: encoded 40 of 40"]
    assert not list(tmp_path.iterdir())


def test_an_over_long_text_is_counted(texts):
    table = memos(20)
    table.loc[3, "memo"] = "card0 " * (MOST_TOKENS + 1)
    table.loc[4, "memo"] = "card0 " * MOST_TOKENS
    (warning,) = load_site("a", Site(None, train_data=table, encoder=texts), "y").warnings
    assert f"1 of 20 texts are longer than the encoder's {MOST_TOKENS} tokens" in warning


def test_a_site_s_only_column_is_text_however_short(texts):
    site = load_site("a", Site(None, train_data=memos(20).assign(memo="card0"), encoder=texts), "y")
    assert site.encoder.encoding.columns == ("memo",)
    assert site.expert.inputs.measurable == ()


def test_what_is_wrong_with_an_encoder_is_named(texts, images, tmp_path):
    (shutil.copytree(texts, tmp_path / "bare") / "tokenizer.json").unlink()
    (shutil.copytree(texts, tmp_path / "broken") / "model.onnx").write_bytes(b"no graph")
    (tmp_path / "empty").mkdir()
    for encoder, data, message in [
        ("nowhere", memos(9), "there is no encoder .*nowhere; give a folder"),
        ("bare/nowhere", memos(9), "there is no encoder"),
        ("empty", memos(9), "neither model.onnx nor config.json"),
        ("bare", memos(9), "no tokenizer.json"),
        ("broken", memos(9), "won't run"),
        (images, memos(9), "takes images, but the site's rows are a table"),
        (texts, pictures(9), "no column of free text"),
        (texts, memos(9).assign(memo=1.5), "no column of free text; name one in `types`"),
    ]:
        with pytest.raises(InputError, match=message):
            load_site("a", Site(None, train_data=data, encoder=encoder), "y", tmp_path)


def test_a_hub_name_is_fetched_only_if_this_machine_lacks_it(texts, tmp_path, monkeypatch):
    hub, fetched = pytest.importorskip("huggingface_hub"), []

    def snapshot_download(name, allow_patterns, local_files_only):
        if local_files_only and not fetched:
            raise FileNotFoundError(name)
        fetched.extend([] if local_files_only else [name])
        return str(texts)

    monkeypatch.setattr(hub, "snapshot_download", snapshot_download)
    assert [Encoder("owner/model", tmp_path).mark.name for _ in range(2)] == ["owner/model"] * 2
    assert fetched == ["owner/model"]


def test_a_folder_s_subfolders_are_its_classes_whatever_else_lies_there(images, tmp_path):
    folder = picture_folder(tmp_path / "train", 12, sizes=(8, 20))
    for stray in ("README.txt", "red/.DS_Store", "red/._8-2.png", "Thumbs.db"):
        (folder / stray).write_text("no image")
    Image.new("L", (30, 9), 128).save(folder / "blue/GREY.JPG")

    site = load_site("a", Site(None, train_data=folder, encoder=images, state_dir=tmp_path), "y")
    assert site.train.y.tolist() == ["blue"] * 5 + ["green"] * 4 + ["red"] * 4
    assert site.train.rows.shape == (8, 8, 3)
    assert load_site("a", Site(None, train_data=folder, shape=[5, 6, 3]), "y").train.rows.shape == (5, 6, 3)
    with pytest.raises(InputError, match=r"not of the size of .*`shape`"):
        load_site("a", Site(None, train_data=folder), "y")


def test_an_image_is_read_as_it_is_shown(tmp_path):
    tags = Image.Exif()
    tags[0x0112] = 6  # turned by a quarter
    Image.new("RGB", (2, 4), (9, 9, 9)).save(tmp_path / "a.png", exif=tags)
    Image.fromarray(np.full((2, 4), 9 << 8, np.uint16)).save(tmp_path / "b.png")
    np.testing.assert_array_equal(read_images(tmp_path, list_images(tmp_path).files), np.full((2, 2, 4, 3), 9))


def cut_off():
    Image.fromarray(pictures(1, size=40)[0][0]).save(whole := io.BytesIO(), "PNG")
    return whole.getvalue()[:2000]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("red/bad.png", b"no image", r"bad\.png can't be read as an image .*take it out"),
        ("red/cut.png", cut_off(), r"cut\.png can't be read as an image"),
        ("red/photo.HEIC", b"", "convert it to PNG or JPEG"),
        ("loose.png", b"", "in no class's subfolder"),
    ],
    ids=range(4),
)
def test_an_unreadable_image_is_named(images, tmp_path, file, content, message):
    (picture_folder(tmp_path, 6) / file).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_site("a", Site(None, train_data=tmp_path, encoder=images), "y")


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("PEERFUSE_HUB"), reason="it fetches 90 MB; set PEERFUSE_HUB=1")
def test_a_real_encoder_finds_what_means_the_same():
    encoder = Encoder("Xenova/all-MiniLM-L6-v2")
    rows = Rows.of(["My card was stolen", "Someone took my credit card", "What is the exchange rate?"])
    stolen, taken, rate = encoder.encode(encoder.items(rows, "0"))
    assert stolen @ taken > 0.6 > 0.3 > stolen @ rate
