"""The live swarm on texts and images, where each class is known at one site."""

import numpy as np
import pandas as pd
import pytest
from helpers import InMemory
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from tiny_encoders import TOPICS, image_encoder, memos, pictures, text_encoder, vectors_of

from peerfuse import Site
from peerfuse.fusion.rules.adaptive import are_dealt_out
from peerfuse.fusion.rules.distance import distance
from peerfuse.tables.rows import Rows

pytest.importorskip("tokenizers")
ASKED = memos(120, seed=9)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return text_encoder(tmp_path_factory.mktemp("encoders") / "tiny")


def banks(shares, **settings):
    tables = {f"s{seed}": memos(20 * len(topics), seed, topics) for seed, topics in enumerate(shares)}
    return {
        name: Site(
            make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(own.memo, own.y), train_data=own, **settings
        )
        for name, own in tables.items()
    }


def accuracy(swarm, rule="auto"):
    proba = swarm.predict(ASKED[["memo"]], rule=rule)["proba"]
    return np.mean(np.array(swarm.facts.task.classes)[proba.argmax(axis=1)] == ASKED.y)


def test_with_an_encoder_the_site_that_knows_a_text_is_heard_even_under_masks(encoder):
    sites = banks([TOPICS[:2], TOPICS[2:4], TOPICS[4:]], encoder=encoder)
    clear, masked = InMemory(sites, "y"), InMemory(sites, "y", masked=True)
    assert accuracy(clear) > 0.98
    answer = clear.predict(ASKED[["memo"]])
    assert answer["rule"] == "adaptive"
    assert (
        answer["proba"].max(axis=1).mean() > 2 * clear.predict(ASKED[["memo"]], rule="mean")["proba"].max(axis=1).mean()
    )
    np.testing.assert_allclose(masked.predict(ASKED[["memo"]])["proba"], answer["proba"], atol=1e-6)


def test_without_one_auto_does_as_well_as_the_plain_average_and_adaptive_is_as_it_was():
    swarm = InMemory(banks([TOPICS[:4], TOPICS[4:]]), "y", classes=tuple(sorted(TOPICS)))
    assert accuracy(swarm) == accuracy(swarm, "mean")
    assert swarm.predict(ASKED[["memo"]])["rule"] == "mean"

    broad, narrow = (site.expert.vote(Rows.of(ASKED[["memo"]])).values for site in swarm.sites.values())
    scores = pd.DataFrame(np.hstack([broad, narrow * 2 / 3]), columns=[*sorted(TOPICS[:4]), *sorted(TOPICS[4:])])
    expected = scores[sorted(TOPICS)].div(scores.sum(axis=1), axis=0)
    np.testing.assert_allclose(swarm.predict(ASKED[["memo"]], rule="adaptive")["proba"], expected)


@pytest.mark.parametrize(
    ("known", "lopsided", "dealt_out"),
    [
        (["ab", "cd"], 0, True),
        (["abcd", "de"], 0, True),
        (["abcde", "abcd", "bcde"], 2, True),
        (["abcde", "abcd", "bcde"], 1, False),
        (["abcd", "abcd", "ab"], 0, False),
        (["abc", "abc"], 2, False),
        (["abc"], 1, False),
    ],
)
def test_which_classes_are_dealt_out(known, lopsided, dealt_out):
    assert are_dealt_out(known, lopsided) == dealt_out


def test_a_text_counts_for_as_much_as_the_columns_beside_it(encoder):
    def table(count, seed):
        return memos(count, seed).join(
            pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 2)), columns=["a", "b"])
        )

    own, asked = table(40, 0), table(5, 1)
    swarm = InMemory({"only": Site(None, train_data=own, encoder=encoder)}, "y")
    numbers = [each[["a", "b"]] / own[["a", "b"]].std(ddof=0) for each in (asked, own)]
    squares = (
        cdist(*numbers, "sqeuclidean") + 2 * cdist(vectors_of(asked.memo), vectors_of(own.memo), "sqeuclidean")
    ) / 4
    found = distance(swarm.sites["only"], swarm.facts, Rows.of(asked))
    np.testing.assert_allclose(found, np.sqrt(np.sort(squares)[:, :3]).mean(axis=1), rtol=0.02)  # but for the floor


def test_sites_with_different_encoders_do_without_and_say_so(encoder, tmp_path):
    sites = banks([TOPICS[:3]], encoder=encoder)
    for other, message in [(text_encoder(tmp_path / "other", 1), "different fingerprints"), (None, "s1 has none")]:
        swarm = InMemory(sites | {"s1": banks([TOPICS[3:]], encoder=other)["s0"]}, "y", classes=TOPICS)
        assert not swarm.facts.encoded
        assert any(message in warning for warning in swarm.survey.warnings)


def test_images_are_weighed_by_nearness(tmp_path):
    class Sure:
        def __init__(self, name):
            self.classes_ = [name]

        def predict_proba(self, rows):
            return np.ones((len(rows), 1))

    (x, y), (asked, truth), encoder = pictures(45), pictures(12, 1), image_encoder(tmp_path / "tiny")
    sites = {
        name: Site(Sure(name), train_data=(x[y == name], y[y == name]), encoder=encoder) for name in map(str, set(y))
    }
    swarm = InMemory(sites, classes=("blue", "green", "red"))
    assert np.array(swarm.facts.task.classes)[swarm.predict(asked)["proba"].argmax(axis=1)].tolist() == truth.tolist()
