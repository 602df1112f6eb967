"""An evaluation as one HTML file."""

from matplotlib.figure import Figure

from peerfuse.client.evaluation.at_sites import EvaluationAtSites
from peerfuse.client.evaluation.base import Evaluation, TextTable
from peerfuse.client.evaluation.on_rows import EvaluationOnRows, Workings
from peerfuse.client.notebook import missing_notes
from peerfuse.client.report import comparisons, curves
from peerfuse.client.report.figures import draw_tree, new_figure
from peerfuse.client.report.page import heading, image, note, page, paragraph, table, verdict

CONTRIBUTION_NOTE = "The other sites' votes are fused again without it. A site that adds nothing here may still gain."


def report_on_rows(evaluation: EvaluationOnRows) -> str:
    parts = [*_opening(evaluation), *_section(evaluation.score_table())]
    parts.append(note("They hold for rows like these. A site whose own cases differ should evaluate on its own."))
    if not evaluation.of_model:
        parts.append(image(comparisons.scores_and_gains(evaluation), "Each site's score, and the fusion's gain on it"))

    parts += _curves(evaluation)
    if evaluation.groups:
        parts += _section(evaluation.group_table())
    if evaluation.without:
        gains = {name: rival.metric_gain for name, rival in evaluation.without.items()}
        figure = comparisons.contributions(gains, evaluation.standard.metric)
        parts += [*_section(evaluation.contribution_table()), note(CONTRIBUTION_NOTE)]
        parts.append(image(figure, "Each site's contribution"))
    if evaluation.workings:
        parts += _workings(evaluation.workings)
    return _page(evaluation, parts)


def report_at_sites(evaluation: EvaluationAtSites) -> str:
    parts = [*_opening(evaluation), *_section(evaluation.gain_table())]
    parts.append(image(comparisons.gains_at_sites(evaluation), "Each site's score alone and fused, and its gain"))
    if not evaluation.of_model:
        parts += _section(evaluation.score_table())
        parts.append(note("Curves of single predictions need the labels, which stay at the sites."))
    if evaluation.contributions:
        figure = comparisons.contributions(evaluation.contributions, evaluation.standard.metric)
        parts += [*_section(evaluation.contribution_table()), note(CONTRIBUTION_NOTE)]
        parts.append(image(figure, "Each site's contribution"))
    return _page(evaluation, parts)


def _opening(evaluation: Evaluation) -> list[str]:
    when = evaluation.date[:16].replace("T", " at ")
    what = f"The {evaluation.rule} model" if evaluation.of_model else f"The rule {evaluation.rule}"
    if evaluation.calibrated:
        what += ", calibrated"
    return [
        note(f"{what}. Made on {when} UTC."),
        verdict(evaluation.verdict),
        *map(paragraph, missing_notes(evaluation.missing)),
        *map(note, evaluation.notes),
    ]


def _page(evaluation: Evaluation, parts: list[str]) -> str:
    """It ends with the fingerprints."""
    title = "How good is this model?" if evaluation.of_model else "Is this swarm worth joining?"
    models = TextTable("What was scored", ["model", "fingerprint"], list(evaluation.fingerprints.items()))
    return page(title, [*parts, *_section(models)])


def _section(shown: TextTable) -> list[str]:
    return [heading(shown.title), table(shown.header, shown.rows, shown.strong)]


def _curves(evaluation: EvaluationOnRows) -> list[str]:
    predicted, standard = evaluation.predicted, evaluation.standard
    if standard.task.name == "regression":
        figure = curves.number_curves(predicted, standard)
        return [heading("Residuals and coverage"), image(figure, "Residuals, and coverage by size of the prediction")]

    about = "ROC, precision and recall pool all the classes; reliability is that of the likeliest one."
    if standard.positive:
        about = f"For the class {standard.positive}."
    return [
        heading("Ranking and reliability"),
        note(f"{about} Probabilities that can be taken at their word lie on the dotted line."),
        image(curves.class_curves(predicted, standard, evaluation.subject), "ROC, precision-recall and reliability"),
    ]


def _workings(workings: Workings) -> list[str]:
    return [
        heading("Who carries the vote where"),
        note("Each site's mean share of the weight, for rows grouped by their true value."),
        image(comparisons.vote_shares(workings.vote), "Each site's share of the vote"),
        heading("The tree"),
        note("Sums travel along these links. No site is a server."),
        image(_tree(workings), "The spanning tree"),
    ]


def _tree(workings: Workings) -> Figure:
    figure, axes = new_figure(9.5, 2.6)
    draw_tree(axes, workings.root, workings.tree)
    return figure
