"""A model that follows an encoder, and a site's kept vectors, as they were first written."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import FORMATS

import peerfuse
from peerfuse.experts.encoders.kept import RowEncoder
from peerfuse.experts.site import load_site

pytest.importorskip("tokenizers")
pytest.importorskip("onnxruntime")
FOLDER = FORMATS / "encoder"
EXPECTED = pd.read_csv(FOLDER / "expected.csv")


def test_a_model_that_follows_an_encoder_opens():
    model = peerfuse.load(FOLDER / "model.npz", encoder=FOLDER / "tiny")
    np.testing.assert_allclose(model.to_frame(EXPECTED).p_card, EXPECTED.p_card, atol=1e-4)


def test_a_site_s_kept_vectors_are_used_again(tmp_path, monkeypatch):
    shutil.copy(FOLDER / "encoded-a.npz", tmp_path)
    known, learn = [], RowEncoder._found

    def noting(self, *args):
        known.append(len(self._known))
        return learn(self, *args)

    monkeypatch.setattr(RowEncoder, "_found", noting)
    site = peerfuse.Site(None, train_data=EXPECTED[["memo", "y"]], encoder=FOLDER / "tiny", state_dir=tmp_path)
    load_site("a", site, "y")
    assert known == [EXPECTED.memo.nunique()]
