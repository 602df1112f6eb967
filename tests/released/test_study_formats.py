"""A study's files as they were first written. Samples are only ever added."""

import json

import numpy as np
import pandas as pd
from helpers import FORMATS
from trials import Sites, trial

import peerfuse
from peerfuse.jobs.study.approval import approved
from peerfuse.jobs.study.report.formats import as_json
from peerfuse.jobs.study.report.run import run_analyses
from peerfuse.jobs.study.study_file import read_study_file

FOLDER = FORMATS / "study"


def test_saved_fits_predict_as_they_did():
    expected = pd.read_csv(FOLDER / "expected.csv")
    np.testing.assert_allclose(peerfuse.load(FOLDER / "cox.npz").predict(expected), expected.cox)
    np.testing.assert_allclose(peerfuse.load(FOLDER / "logistic.npz").predict_proba(expected)[:, 1], expected.logistic)


def test_an_approval_still_covers_its_study():
    study = read_study_file(FOLDER / "study.toml").definition
    assert approved(FOLDER, study, "app") == study


def test_a_report_keeps_its_keys_and_its_figures():
    study, file = Sites(trial()).study(FOLDER / "study.toml"), read_study_file(FOLDER / "study.toml")
    new = json.loads(as_json(run_analyses(study, file, "swarm", lambda done, total: None)))
    old = json.loads((FOLDER / "report.json").read_text())
    assert old.keys() <= new.keys()
    for before, now in zip(old["analyses"], new["analyses"], strict=True):
        assert before.keys() <= now.keys()
        pd.testing.assert_frame_equal(pd.DataFrame(now["table"]), pd.DataFrame(before["table"]))
