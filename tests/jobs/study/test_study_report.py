"""From a study file to its report, and how each result shows itself."""

import io
import json
from html.parser import HTMLParser

import openpyxl
import pytest
from trials import Sites, by_site, trial

from peerfuse.errors import InputError
from peerfuse.jobs.study.report.formats import as_json, as_page, as_workbook
from peerfuse.jobs.study.report.run import check_analyses, run_analyses
from peerfuse.jobs.study.study_file import read_study_file

SCRIPT, FORMULA = "<script>alert('$x$')</script>", "=1+1"
STUDY = f"""
name = "trial"
purpose = "{SCRIPT}"
where = ["age > 45"]

[[analysis]]
do = "describe"
by = "arm"
columns = ["age", "sex"]

[[analysis]]
do = "propensity"
name = "iptw"
formula = "arm ~ age + sex"

[[analysis]]
do = "cox"
title = "{FORMULA}"
formula = "arm + sex"
time = "time"
event = "event"
weights = "iptw"
cov = "robust"
by_site = "arm[T.control]"
wald_test = "sex"

[[analysis]]
do = "glm"
formula = "y ~ age + I(2 * age)"

[[analysis]]
do = "kaplan_meier"
time = "time"
event = "event"
by = "arm"

[[analysis]]
do = "cumulative_incidence"
time = "time"
event = "cause"

[[analysis]]
do = "validate"
formula = "y ~ age"
"""


def report_of(sites, folder, text, progress=lambda done, total: None):
    (folder / "study.toml").write_text(text)
    file = read_study_file(folder / "study.toml")
    check_analyses(file, "study.toml")
    return run_analyses(sites.study(folder / "study.toml"), file, "swarm", progress)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    frame = trial(300).replace({"drug": SCRIPT, "F": FORMULA})
    return report_of(Sites(frame), tmp_path_factory.mktemp("study"), STUDY)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_the_page_has_a_figure_for_each_result_and_keeps_text_as_text(report):
    page = Page(as_page(report).decode())
    assert page.tags.count("img") == len(report.results) == 8
    assert "script" not in page.tags
    for text in (SCRIPT, "Sites and versions", "What was withheld", "No result: the columns are collinear"):
        assert text in page.text


def test_each_result_shows_what_it_is_of_in_a_notebook(report):
    for result in report.results.values():
        page = Page(result._repr_html_())
        assert "table" in page.tags
        assert "script" not in page.tags
        assert "cohort: age > 45" in page.text


def test_the_workbook_has_no_formula(report):
    book = openpyxl.load_workbook(io.BytesIO(as_workbook(report)))
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert {cell.data_type for cell in cells if cell.value == FORMULA} == {"s"}
    estimates = {row[0]: row[1] for row in book["4 cox"].values}
    assert estimates["sex[T.M]"] == pytest.approx(report.results[4].params["sex[T.M]"])


def test_json_has_the_figures_in_full_and_the_errors(report):
    analyses = json.loads(as_json(report))["analyses"]
    assert [row["estimate"] for row in analyses[3]["table"]] == list(report.results[4].params)
    assert analyses[3]["about"]["weights"] == "propensity (ate) of arm ~ age + sex"
    assert "collinear" in analyses[5]["error"]


def test_a_report_says_so_when_its_sections_rest_on_different_sites(tmp_path):
    tables = by_site(trial(200))
    sites = Sites(tables)

    def lose_a_site(done, total):
        if done == 1:
            sites.swarm = Sites({name: own for name, own in tables.items() if name != "west"}).swarm

    report = report_of(sites, tmp_path, '[[analysis]]\ndo = "glm"\nformula = "y ~ age"\n' * 2, lose_a_site)
    (caution,) = json.loads(as_json(report))["cautions"]
    assert "different sets of sites" in caution
    assert caution.endswith("section 3 without west.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[analysis]]\ndo = "coxx"', "analysis 1: there is no `do` 'coxx'; did you mean 'cox'"),
        ('[[analysis]]\ndo = "_ask"', "there is no `do`"),
        ('[[analysis]]\ndo = "glm"\nformula = "y ~ x"\nfamly = "poisson"', "did you mean 'family'"),
        ('[[analysis]]\ndo = "cox"\nformula = "x"', "cox needs `time`"),
        ('[[analysis]]\ndo = "glm"\nformula = "y ~ lgo(x)"', "no function 'lgo'"),
        ('wher = ["age > 1"]', "unknown key wher"),
        ('columns = ["age"]\nwhere = ["agee > 1"]', "'agee' is not among the study's columns; did you mean 'age'"),
        ('until = "next year"', "until"),
        ('name = "../../escape"', "name"),
        ("version = 2", "newer peerfuse"),
    ],
)
def test_a_mistake_in_the_file_is_found_before_any_site_is_asked(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        check_analyses(read_study_file(tmp_path / "study.toml"), "study.toml")
