"""Pages and plots of mixed fits agree with the fit's members. Data are synthetic."""

import html
import io
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from test_report import HOSTILE, assert_rounded, section, words

from formulareg import FormulaRegError, NotAvailableError, Repeated, datasets, fit, load
from formulareg.render.report import page

LIMITS = ["estimate", "lower", "upper"]
WEEKS = [2, 4, 8, 12]
VISITS = Repeated("patient", "week")
BY_VISIT = "score ~ baseline + arm * C(week)"
GROWTH = "score ~ baseline + arm * week + (week | patient)"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "inline_svg", lambda panel, key: "")
    return lambda result, **more: result.report(tmp_path / "r.html", **more).read_text("utf-8")


@pytest.fixture(scope="module")
def trial():
    return datasets.depression()


@pytest.fixture(scope="module")
def visits(trial):
    return fit(BY_VISIT, trial, repeated=VISITS)


@pytest.fixture(scope="module")
def growth(trial):
    return fit(GROWTH + " + (1 | site)", trial)


def figures(text):
    return re.findall(r"[−-]?\d+\.?\d*(?:e-\d+)?", re.sub(r"<.*?>|95% CI", " ", text))


def tables(source):
    """The figures in each row of each table, without the row's name."""
    return [
        [figures(row) for row in re.findall(r"</th>(<td.*?)</tr>", body)]
        for body in re.findall(r"<tbody>(.*?)</tbody>", source, re.S)
    ]


def lead(source):
    return words(re.search(r'class="lead">\s*<p>(.*?)</p>', source, re.S)[1])


def series(ax):
    return [line.get_ydata() for line in ax.lines if line.get_marker() not in ("None", None)]


def bars(ax):
    return np.array([[ends[:, 1] for ends in own.get_segments()] for own in ax.collections])


def at_weeks(member, **more):
    """Weeks × rows × estimate, lower and upper."""
    return np.array([member("arm", at={"week": week}, **more)[LIMITS] for week in WEEKS])


@pytest.mark.parametrize(
    "formula, options",
    [
        (BY_VISIT, {"repeated": VISITS}),
        (BY_VISIT, {"repeated": Repeated("patient", "week", "ar1"), "se": "KR"}),
        (GROWTH, {}),
        (BY_VISIT + " + (1 | patient)", {"reml": False, "variance": "~ arm"}),
    ],
)
def test_the_course_is_that_of_means_and_contrasts(write, trial, formula, options):
    result = fit(formula, trial, **options)
    source, means = write(result), at_weeks(result.means)
    gaps = at_weeks(result.contrasts, reference="usual care")[:, 0]
    differences, levels = tables(section(source, "over-time"))
    for week in range(4):
        assert_rounded(differences[week][:3], gaps[week])
        assert_rounded(levels[2 * week] + levels[2 * week + 1], means[week].ravel())
    assert lead(source).startswith("At week 12, the last visit, average score is ")
    assert_rounded(figures(lead(source))[1:], -gaps[-1, [0, 2, 1]])
    course, difference = result.plot("course").axes
    assert_allclose(series(course), means[..., 0].T)
    assert_allclose(bars(course), means[..., 1:].transpose(1, 0, 2))
    assert_allclose(series(difference), gaps[None, :, 0])
    assert_allclose(bars(difference), gaps[None, :, 1:])

    code = html.unescape(re.search(r"<pre><code>(.*?)</code>", section(source, "methods"), re.S)[1])
    scope = {"data": trial}
    exec(code, scope)
    assert_allclose(scope["result"].table(), result.table())


def test_three_arms_in_logs_have_tukeys_limits_as_percentages(trial):
    data = trial.assign(arm=np.array(list("abc"))[trial.patient % 3], y=np.exp(trial.score / 10))
    result = fit("log(y) ~ C(arm, Treatment('b')) * C(week)", data, repeated=VISITS)
    pairs = at_weeks(result.contrasts)  # a less b, a less c, b less c
    expected = np.array([pairs[:, 0], -pairs[:, 2][:, [0, 2, 1]]])
    assert_allclose(bars(result.plot("course").axes[1]), 100 * np.expm1(expected[..., 1:]))


def test_drop_out_is_counted_alike_for_missing_values_and_absent_rows(write, trial, visits):
    seen = trial.dropna()
    source = section(write(visits), "drop-out")
    shuffled = fit(BY_VISIT, seen.sample(frac=1, random_state=0), repeated=VISITS)
    assert section(write(shuffled), "drop-out") == source
    assert "See the drop-out" in section(write(shuffled), "finding")
    last = seen.groupby("patient").week.transform("max")
    shares, *courses = visits.plot("dropout").axes
    for place, arm in enumerate(["usual care", "therapy"]):
        own = seen[seen.arm == arm]
        counts, total = own.groupby("week").size().to_numpy(), own.patient.nunique()
        assert_allclose(series(shares)[place], 100 * counts / total)
        assert f"{total - counts[-1]} of {total} for “{arm}”" in words(source)
        for row, count, later in zip(tables(source)[0][place::2], counts[:-1], counts[1:]):
            assert_rounded(row, [count, total, 100 * count / total, count - later])
        assert_allclose(series(courses[place]), own.groupby([last, "week"]).score.mean().unstack())


def test_a_missed_visit_is_not_leaving(write, trial):
    whole = trial.groupby("patient").filter(lambda own: own.score.notna().all())
    gaps = (whole.week == 4) & (whole.patient % 2 == 0)
    text = words(section(write(fit(BY_VISIT, whole[~gaps], repeated=VISITS)), "drop-out"))
    assert f"missed {gaps.sum()} of {len(whole)} visits" in text
    assert set(re.findall(r"%</td><td[^>]*>(.*?)<", text)) == {"0", "–"}  # none then left
    assert 'id="drop-out"' not in write(fit(BY_VISIT, whole, repeated=VISITS))


def test_a_crossover_is_not_counted_by_arm(trial):
    data = trial.assign(arm=np.where((trial.week > 4) == (trial.patient % 2), "a", "b"))
    (line,) = series(fit(BY_VISIT, data, repeated=VISITS).plot("dropout").axes[0])
    assert_allclose(line, 100 * data.groupby("week").score.count() / data.patient.nunique())


def test_text_has_a_last_visit_only_if_it_gives_its_order(write, trial):
    def page_of(visit):
        data = trial.assign(visit=visit).dropna(subset="visit")
        return write(fit("score ~ arm * visit", data, repeated=Repeated("patient", "visit")))

    assert "“week 12”, the last visit" in lead(page_of("week " + trial.week.astype(str)))
    names = trial.week.map({2: "pre", 12: "post"})
    assert "the last visit" not in page_of(names)
    assert "“post”, the last visit" in lead(page_of(pd.Categorical(names, ["pre", "post"], True)))


def test_time_must_be_plain_or_named(write, trial):
    x = np.random.default_rng(0).normal(size=len(trial))
    data = trial.assign(x=x, years=trial.baseline)
    result = fit("score ~ years + x + (x | patient)", data)
    assert 'id="over-time"' not in write(result)
    with pytest.raises(NotAvailableError, match="time="):
        result.plot("course")
    with pytest.raises(NotAvailableError, match="Repeated"):
        result.plot("dropout")
    across, up = result.plot("course", time="x").axes[0].lines[0].get_data()
    assert_allclose(np.diff(up) / np.diff(across), result.params["x"])
    renamed = fit("score ~ woche + (woche | patient)", trial.assign(woche=trial.week))
    assert 'id="drop-out"' in write(renamed)


def test_the_variation_is_that_of_other_params(write, growth, visits):
    source, others = section(write(growth), "variation"), growth.other_params
    for name in ("patient", "site"):
        sentence = re.search(rf"between {name}s make up (.*?\))", source)[1]
        assert_rounded(figures(sentence), 100 * others.loc[f"icc({name})", LIMITS])
    for row, values in zip(tables(source)[0], others.to_numpy(), strict=True):
        assert_rounded(row, values)
    shares = others.estimate[["icc(patient)", "icc(site)"]]
    widths = [bar.get_width() for bar in growth.plot("variance").axes[0].patches]
    assert_allclose(widths, 100 * np.append(shares, 1 - shares.sum()))
    drawn = visits.plot("variance").axes[0].images[0].get_array()
    assert_allclose(drawn[np.triu_indices(4, 1)], visits.other_params.estimate.filter(like="cor"))


def test_the_caterpillar_ranks_the_predicted_effects(growth):
    effects, errors = (
        growth.random_effects["patient"].week,
        growth.random_effects_se["patient"].week,
    )
    ax, order = growth.plot("groups").axes[1], effects.argsort(kind="stable").to_numpy()
    assert_allclose(series(ax)[0], effects.iloc[order])
    assert_allclose(bars(ax)[0], np.transpose(stats.norm.interval(0.95, effects, errors))[order])
    (ax,) = growth.plot("groups", group="site", names=True).axes
    sites = growth.random_effects["site"].Intercept.sort_values(ascending=False)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(sites.index)
    assert_allclose(ax.lines[-1].get_xdata(), sites)


def test_many_groups_are_thinned_and_keep_their_extremes():
    result = fit("score ~ week + (1 | patient)", datasets.depression(50_000))
    (drawn,), effects = series(result.plot("groups").axes[0]), result.random_effects["patient"]
    assert len(drawn) == 200
    assert_allclose(drawn[[0, -1]], [effects.Intercept.min(), effects.Intercept.max()])


def test_no_group_is_named_and_text_stays_text(trial, tmp_path):
    data = trial.assign(
        patient="secret" + trial.patient.astype(str),
        site="secret" + trial.site,
        arm=HOSTILE + trial.arm.astype(str),
        week=HOSTILE.replace("1", "").replace("7", "") + " " + trial.week.astype(str),
    )
    result = fit("score ~ arm * week + (1 | site)", data, repeated=VISITS)
    labels = dict.fromkeys(["patient", "site", "week", "score"], HOSTILE)
    source = result.report(tmp_path / "r.html", labels=labels).read_text("utf-8")
    assert 'id="drop-out"' in source
    assert "secret" not in source
    assert "<script" not in source
    for kind in ("course", "dropout", "groups", "variance"):
        result.plot(kind, labels=labels).savefig(io.BytesIO(), format="png", dpi=20)


def test_a_variance_of_zero_is_said_plainly(write):
    result = fit("y ~ 1 + (1 | site)", {"y": [1.0, 2, 3] * 6, "site": np.arange(18) // 3})
    source = write(result)
    assert "estimated as zero" in section(source, "finding")
    assert "The sites differ no more than chance" in section(source, "variation")
    assert "on the boundary" in section(source, "methods")
    with pytest.raises(NotAvailableError, match="estimated as zero"):
        result.plot("groups")


def test_the_methods_name_what_was_done(write, trial, visits):
    text = words(section(write(visits), "methods"))
    for phrase in ("160 patients", "unstructured", "(REML)", "Satterthwaite", "missing at random"):
        assert phrase in text
    text = words(write(fit("score ~ week + (week || patient)", trial, se="KR")))
    assert "a random intercept and a random slope for week, which were uncorrelated" in text
    assert "Kenward and Roger's degrees of freedom" in text
    assert "Satterthwaite" not in text


def test_the_summary_has_a_correlation_matrix_and_a_restricted_likelihood(trial, visits):
    text, others = visits.summary().to_text(), visits.other_params.estimate
    assert "cor(" not in text
    assert "160 units (patient), each seen at up to 4 visits (week)" in text
    assert f"{visits.llf:.2f} (restricted)" in text
    row = re.search(r"^week 12 (.*)", text, re.M)[1].split()
    assert_rounded(row, [others[f"cor(week {week}, week 12)"] for week in WEEKS[:3]])
    assert "restricted" not in fit(BY_VISIT, trial, repeated=VISITS, reml=False).summary().to_text()


def test_unequal_spread_by_reml_has_what_maximum_likelihood_has(write, trial):
    result = fit("score ~ arm", trial, variance="~ arm")
    source = write(result)
    assert lead(source).startswith("Average score is")
    others = tables(section(source, "coefficients"))[-1]
    for row, values in zip(others, result.other_params.to_numpy(), strict=True):
        assert_rounded(row, values)
    assert 'id="variation"' not in source


def test_a_large_stream_has_a_course_and_counts_no_drop_out_from_its_sample(write):
    data = datasets.depression(2_000)
    result = fit(GROWTH, lambda: (data[start : start + 2_000] for start in range(0, 8_000, 2_000)))
    source = write(result)
    assert 'id="drop-out"' not in source
    assert 'id="variation"' in source
    weeks, gaps = result.plot("course").axes[1].lines[-1].get_data()
    expected = result.contrasts("arm", at={"week": weeks[-1]}, reference="usual care")
    assert_allclose(gaps[-1], expected.estimate.item())


def test_a_saved_model_keeps_its_course_variation_and_totals(write, visits, growth, tmp_path):
    def saved(result):
        result.save(tmp_path / "m.json")
        return write(load(tmp_path / "m.json"))

    before, after = write(visits), saved(visits)
    assert lead(after) == lead(before)
    for name in ("over-time", "variation"):
        assert section(after, name) == section(before, name)
    totals = [int(row[0]) for row in tables(section(after, "drop-out"))[0]]
    assert sum(totals) == visits.nobs
    after = saved(growth)
    assert tables(section(after, "variation")) == tables(section(write(growth), "variation"))
    assert 'id="over-time"' in after


@pytest.mark.parametrize("kind", ["course", "dropout", "groups", "variance"])
def test_other_fits_are_told_what_these_plots_need(trial, kind):
    with pytest.raises(NotAvailableError, match="repeated=|random effects"):
        fit("score ~ arm * week", trial).plot(kind)


def test_a_plots_options_are_checked(growth):
    with pytest.raises(FormulaRegError, match="category"):
        growth.plot("course", by="baseline")
    with pytest.raises(FormulaRegError, match="patient"):
        growth.plot("groups", group="patients")
