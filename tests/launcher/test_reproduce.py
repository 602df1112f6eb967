import hashlib
import json

import pytest
from helpers import cli

from peerfuse import InputError
from peerfuse.experiments import data


@pytest.mark.slow
@pytest.mark.timeout(660)
def test_hoang_s_figures_on_diabetes(tmp_path):
    done = cli("reproduce", "hoang", "--data", "diabetes", "--splits", 1, "-o", tmp_path, "--json", timeout=600)
    tables = json.loads(done.stdout)
    assert sorted(path.name for path in tmp_path.glob("*.png")) == [f"hoang-fig{number}.png" for number in (1, 2, 3, 4)]
    assert all(run["CIGAR mean fall"] > 0 and run["poe covers"] < run["gpoe covers"] for run in tables["hoang"])
    assert all(line["CIGAR, 35 rows"] == 2 * 35 * line["experts"] ** 2 for line in tables["hoang-queries"])


@pytest.mark.slow
def test_verma_s_figure_7_on_digits(tmp_path):
    done = cli("reproduce", "verma-fusion", "--data", "digits", "--splits", 1, "-o", tmp_path, "--json")
    share = {run["scheme"]: run["of central"] for run in json.loads(done.stdout)["verma-fusion"]}
    assert share["ring"] > 0.97 and share["weighted, 2 sites' labels wrong"] > share["average, 2 sites' labels wrong"]
    assert (tmp_path / "verma-fig7.png").exists()


def test_a_download_is_checked_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (source := tmp_path / "source").write_bytes(b"data")
    with pytest.raises(InputError, match="not the expected file"):
        data.fetch("a.csv", source.as_uri(), "sha256:00", None)
    digest = f"sha256:{hashlib.sha256(b'data').hexdigest()}"
    path = data.fetch("a.csv", source.as_uri(), digest, None)
    source.unlink()
    assert data.fetch("a.csv", source.as_uri(), digest, None) == path and path.read_bytes() == b"data"
    with pytest.raises(InputError, match="never downloaded"):
        data.regression_data("aimpeak")
