"""Tuning on held-out seeds, aggregates across models, and tables for papers."""

import itertools
import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import fastac
from fastac.results import selection, stratified
from fastac.results.tables import escape_latex, escape_markdown
from fastac.statistics import MIN_INTERVAL_SEEDS

CRITICS = ["asymmetric", "symmetric"]


def test_statistics_match_their_definitions():
    first, second = np.random.default_rng(0).integers(-1, 8, (2, 7, 3)) / 5  # [seed, model]
    assert stratified.compute_iqm(*first.T) == pytest.approx(np.sort(first, None)[5:-5].mean())
    assert stratified.compute_mean(*first.T) == pytest.approx(first.mean())
    assert stratified.compute_median(*first.T) == pytest.approx(np.sort(first.mean(axis=0))[1])
    assert stratified.compute_optimality_gap(*first.T) == pytest.approx(
        1 - first.clip(max=1).mean()
    )
    wins = np.sign(first[:, None] - second[None, :5]) / 2 + 0.5
    probability = stratified.compute_improvement_probability(*first.T, *second[:5].T)
    assert probability == pytest.approx(wins.mean())
    fractions, low, high = stratified.compute_profile(
        list(first.T), range(3), np.array([0.4]), 0.95
    )
    expected = [(values > 0.4).mean() for values in (first, first.min(axis=0), first.max(axis=0))]
    np.testing.assert_allclose(np.ravel([fractions, low, high]), expected)


def test_bootstrap_resamples_within_models():
    noise = np.random.default_rng(0).normal(size=(4, MIN_INTERVAL_SEEDS))
    strata = list(noise + 1000 * np.arange(4)[:, None])
    summary = stratified.summarize_strata(strata, range(4), stratified.compute_mean, 0.95)
    standard_error = np.sqrt(noise.var(axis=1, ddof=1).sum() / MIN_INTERVAL_SEEDS) / 4
    half_width = stats.t.ppf(0.975, MIN_INTERVAL_SEEDS - 1) * standard_error
    assert summary.interval_kind == "confidence"
    assert (summary.high - summary.low) / 2 == pytest.approx(half_width, rel=0.05)
    few = stratified.summarize_strata(
        np.array([[1.0, 3], [10, 20]]), range(2), stratified.compute_mean, 0.95
    )
    assert (few, few.interval_kind) == ((8.5, 5.5, 11.5), "range")


@pytest.mark.parametrize("is_paired", [False, True])
def test_copies_of_a_model_add_no_evidence(is_paired):
    first, second = np.random.default_rng(2).normal(size=(2, MIN_INTERVAL_SEEDS))

    def compute_statistics(copy_count):
        strata, baseline, clusters = [first] * copy_count, [second] * copy_count, [0] * copy_count
        pairing = [is_paired] * copy_count
        return [
            *stratified.summarize_strata(strata, clusters, stratified.compute_mean, 0.95),
            *stratified.summarize_contrast(
                strata, baseline, clusters, stratified.subtract_iqms, 0.95
            ),
            *np.ravel(stratified.compute_profile(strata, clusters, np.array([0, 0.5]), 0.95)),
            stratified.compute_improvement_p_value(strata, baseline, clusters, pairing),
        ]

    np.testing.assert_allclose(compute_statistics(3), compute_statistics(1))


@pytest.mark.parametrize("is_paired", [False, True])
def test_permutation_test_matches_enumeration(is_paired):
    pooled = np.random.default_rng(1).normal(size=(2, 6)) + np.repeat([0.4, 0], 3)
    splits = itertools.combinations(range(6), 3)
    if is_paired:
        splits = itertools.product([0, 3], [1, 4], [2, 5])
    probabilities = [
        [(row[list(split), None] > np.delete(row, split)).mean() for row in pooled]
        for split in splits
    ]
    deviations = abs(np.add.outer(*np.transpose(probabilities)) / 2 - 0.5)
    expected = (deviations >= deviations[0, 0] - 1e-12).mean()
    actual = stratified.compute_improvement_p_value(
        pooled[:, :3], pooled[:, 3:], range(2), [is_paired] * 2
    )
    assert 0.02 < expected < 0.8 and actual == pytest.approx(expected, abs=0.015)


def test_holm_correction():
    assert stratified.adjust_p_values([0.04, 0.01, 0.03, 0.9]) == pytest.approx(
        [0.09, 0.04, 0.09, 0.9]
    )


@pytest.mark.parametrize("out", [None, "a.h5"])
def test_tuning_selects_on_the_first_seeds_and_reports_the_others(train_with_returns, out):
    def compute_return(settings, seed):
        best_rate = {"asymmetric": 1, "symmetric": 4}[settings.critic]
        if settings.discount < 0.9:
            best_rate = 2
        return (settings.policy_rate == best_rate) if seed < 3 else 10 * settings.policy_rate + seed

    options = {"critic": CRITICS, "policy_rate": [1, 2, 4], "discount": [0.95, 0.5], "out": out}
    results = train_with_returns(compute_return, **options)
    tuned = fastac.select_hyperparameters(out or results)
    rates = {
        (run.settings["critic"], run.settings["discount"]): run.settings["policy_rate"]
        for run in tuned
    }
    assert rates == dict(zip(itertools.product(CRITICS, [0.95, 0.5]), [1, 2, 4, 2], strict=True))
    assert tuned.tuning.selection_seeds == [0, 1, 2]
    for run in tuned:
        expected = 10 * run.settings["policy_rate"] + np.arange(3, 6)
        assert run.final_return.tolist() == run.expected_return[:, -1].tolist() == expected.tolist()
    comparison = fastac.compare(tuned)
    assert sorted(row.difference.mean.value for row in comparison.rows if row.difference) == [
        -30,
        0,
    ]
    text = repr(fastac.compare(tuned.select(discount=0.95)))
    assert "selected on seeds 0 to 2" in text and "policy_rate is at an edge" in text
    assert "edge" not in repr(fastac.compare(tuned.select(discount=0.5)))
    assert fastac.select_hyperparameters(results, "policy-rate", 5)[0].seeds.tolist() == [5]


def test_tuning_all_settings_does_not_select_the_samples(train_fake):
    results = train_fake(sampler=["markov", "exact"], td_steps=[3, 4], policy_rate=[1, 2], seeds=2)
    assert fastac.select_hyperparameters(results).tuning.settings == ["policy_rate"]


def test_tuning_excludes_a_candidate_with_a_failed_run(train_fake):
    tuned = fastac.select_hyperparameters(train_fake(td_rate=[1e9, 1]))
    assert tuned.settings["td_rate"] == 1 and "failed selection run" in repr(fastac.compare(tuned))


def test_aggregate_normalizes_by_the_entire_sweep(train_with_returns):
    def compute_return(settings, seed):
        if settings.memory == "state":
            return 500
        return {"asymmetric": 30, "symmetric": 0, "state": -20}[settings.critic] + seed

    options = {"critic": [*CRITICS, "state"], "memory": ["window:1", "state"], "seeds": 4}
    results = train_with_returns(compute_return, discount=[0.95, 0.9], **options)
    aggregate = fastac.aggregate_results(results.select(memory="window:1"))
    assert [(scale.model, scale.source) for scale in aggregate.models] == [
        ("tiger, discount 0.95", "best run"),
        ("tiger, discount 0.9", "best run"),
    ]
    # Always listening is Tiger's best constant action.
    expected = (np.arange(4)[:, None] + [20, 10]) / [53, 43]
    np.testing.assert_allclose(aggregate.methods[1].scores, expected, atol=1e-9)
    subset = fastac.aggregate_results(results.select(memory="window:1", critic="symmetric"))
    np.testing.assert_array_equal(subset.methods[0].scores, aggregate.methods[1].scores)
    rows = [(row.method, row.baseline, row.probability.value) for row in aggregate.improvements]
    assert rows == [("asymmetric", "symmetric", 1), ("state", "symmetric", 0)]
    # Both discounts share 2**4 exchanges, of which two are as extreme. There are two comparisons.
    assert aggregate.improvements[0].p_value == pytest.approx(2 * 2 / 2**4, abs=0.02)
    assert aggregate.adjusted_level == 0.975


def test_best_known_return_is_the_solvers_if_no_run_exceeds_it(train_with_returns):
    results = train_with_returns(lambda settings, seed: -20)
    aggregate = fastac.aggregate_results(results)
    assert aggregate.models[0].source == "solver"
    assert aggregate.models[0].best_known_return == pytest.approx(19.37, abs=0.01)
    assert aggregate.methods[0].iqm == (0, 0, 0)
    given = fastac.aggregate_results(results, reference={"tiger": (-30, 10)})
    assert given.methods[0].iqm.value == 0.25


def test_estimated_return_counts_only_up_to_the_upper_bound(train_with_returns, monkeypatch):
    monkeypatch.setattr(selection, "is_estimated", lambda run: run.settings["critic"] == "state")
    results = train_with_returns(
        lambda settings, seed: 25 if settings.critic == "state" else 0, critic=[*CRITICS, "state"]
    )
    aggregate = fastac.aggregate_results(results)
    assert aggregate.models[0].best_known_return == results[0].attributes["optimum_upper_bound"]
    assert (aggregate.models[0].source, aggregate.estimated_models) == ("solver", ["tiger"])


def test_highest_estimate_is_not_the_best_known_return(train_with_returns, monkeypatch):
    monkeypatch.setattr(selection, "is_estimated", lambda run: True)
    results = train_with_returns(lambda settings, seed: seed, seeds=5)
    for selected_seed, expected in ((3, 3), (0, 2)):  # the mean is 2
        monkeypatch.setattr(selection, "find_best_seed", lambda run, seed=selected_seed: seed)
        assert selection.find_best_return(results[0]) == expected


def test_arguments_of_the_wrong_type_are_refused(train_fake):
    results = train_fake(policy_rate=[1, 2], seeds=2)
    with pytest.raises(fastac.InputError, match="must name hyperparameters"):
        fastac.select_hyperparameters(results, None)
    for reference in ((0, 1), {"tiger": "01"}, {"tiger": [[0], [1]]}):
        with pytest.raises(fastac.InputError, match=r"two (finite )?returns"):
            fastac.aggregate_results(results, reference=reference)


def test_intervals_of_improvements_are_corrected(train_fake):
    results = train_fake(critic=[*CRITICS, "state"], seeds=MIN_INTERVAL_SEEDS)
    corrected, single = (
        fastac.aggregate_results(subset).improvements[0].iqm_difference
        for subset in (results, results.select(critic=CRITICS))
    )
    assert (
        corrected.low < single.low < single.value == corrected.value < single.high < corrected.high
    )


def test_rounding_errors_are_printed_as_zero(train_with_returns, cli):
    def compute_return(settings, seed):
        return 1.1e-16 * seed if settings.bootstrap == 1 else 5 + 1e-15 * len(settings.critic)

    options = {"critic": ["state", "symmetric"], "bootstrap": [1, 2], "out": "a.h5"}
    results = train_with_returns(compute_return, **options)
    for text in (
        cli("compare", "a.h5").stdout,
        cli("info", "a.h5").stdout,
        repr(results),
        results._repr_html_(),
    ):
        assert "e-1" not in text
    assert "e-1" not in cli("info", "heaven-hell").stdout
    ax = fastac.plots.curves_figure(results.select(bootstrap=1), Figure()).axes[0]
    assert not ax.lines[0].get_ydata().any()


def test_names_are_escaped_in_tables(train_fake, cli):
    name = "[a_b]*|&%$#{}~^\\<b>--`\nc"
    assert escape_markdown(name) == r"\[a\_b\]\*\|\&%\$\#{}\~^\\\<b\>--\` c"
    assert escape_latex(name) == (
        r"{[}a\_b]{*}\textbar{}\&\%\$\#\{\}\textasciitilde{}\textasciicircum{}\textbackslash{}"
        r"\textless{}b\textgreater{}-{}-\textasciigrave{} c"
    )
    train_fake(
        [fastac.load_model("tiger").replace(name=name), "cheese"], critic=CRITICS, out="a.h5"
    )
    for arguments in ([], ["--aggregate"]):
        latex = cli("compare", "a.h5", "--format", "LaTeX", *arguments).stdout
        assert escape_latex(name) in latex and r"\toprule" in latex
        assert (
            escape_markdown(name)
            in cli("compare", "a.h5", "--format", "markdown", *arguments).stdout
        )


def test_compare_command_tunes_and_aggregates(train_fake, cli):
    train_fake(["tiger", "cheese"], critic=CRITICS, policy_rate=[1, 2], out="a.h5")
    arguments = ["--tune", "policy_rate", "--aggregate", "--reference", "tiger = -50:50", "--json"]
    output = json.loads(cli("compare", "a.h5", *arguments).stdout)
    assert [method["label"] for method in output["methods"]] == CRITICS
    assert np.shape(output["methods"][0]["scores"]) == (3, 2) and output["level"] is None
    assert output["clusters"] == [0, 1]
    assert output["models"][0]["best_known_return"] == 50
    assert output["tuning"]["selection_seeds"] == [0, 1, 2]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--tune", "td_rate"], "it varies: critic, policy_rate"),
        (["--tune", "model"], "must name hyperparameters"),
        (["--tune", "polcy_rate"], "did you mean 'policy_rate'"),
        (["--tune", "all", "--selection-seeds", 6], "from 1 to 5"),
        (["--selection-seeds", 2], "needs --tune"),
        (["--aggregate", "--where", "config=0,1,4"], "has no finished run on cheese"),
        (["--aggregate", "--reference", "tigre=0:1"], "did you mean 'tiger'"),
        (["--aggregate", "--reference", "tiger=1:0"], "the lower first"),
        (["--aggregate", "--reference", "tiger"], "MODEL=LOW:HIGH"),
        (["--aggregate", "--reach", 1], "does not apply"),
        (["--reference", "tiger=0:1"], "needs --aggregate"),
        (["--format", "latex", "--json"], "not both"),
    ],
)
def test_compare_command_rejects_invalid_options(train_fake, cli, arguments, message):
    train_fake(["tiger", "cheese"], critic=CRITICS, policy_rate=[1, 2], iterations=1, out="a.h5")
    assert message in cli("compare", "a.h5", *arguments, status=1).output
