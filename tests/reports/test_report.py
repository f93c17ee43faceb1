from html.parser import HTMLParser

from matplotlib.figure import Figure

import fastac
from fastac import plots
from fastac.reports.conclusions import list_conclusions


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_escapes_names(trained, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("report", trained.path, "--reach", 6)
    page = ParsedPage(tmp_path / "trained.html")
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    images = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert len(images) == 5 and all(url.startswith("data:image/png;base64,") for url in images)
    for text in ("<script> (0.5, 10)", "<img src=x>", "=<b>$x^$", "Median time to a return of 6"):
        assert text in page.text
    assert "Under the uniform policy the gap is 1.0045," in page.text
    conclusions = page.text[: page.text.index("Returns are discounted")]
    assert "higher than with" in conclusions
    assert "the symmetric critic is misled by" in conclusions
    assert "the symmetric critic's final policy (configuration 1," in page.text


def test_simulator_returns_are_labeled_as_estimates(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"iterations": 4, "td_steps": 200, "npg_steps": 200, "seeds": 2}
    results = fastac.train(["rocksample-sim:3,2", "tiger"], "a.h5", **options)
    assert results.to_pandas().returns.tolist() == ["estimated"] * 2 + ["exact"] * 2
    data = results.to_xarray()
    assert data.episode_length.notnull().any(["seed", "eval_iteration"]).values.tolist() == [1, 0]
    assert results._repr_html_().count("an estimate") == 1
    labels = [ax.get_ylabel() for ax in plots.curves_figure(results, Figure()).axes]
    assert [label.split()[0] for label in labels] == ["Estimated", "Exact"]

    cli("export", "a.h5", "--curves", "-o", "a.csv")
    assert "estimated" in (tmp_path / "a.csv").read_text().splitlines()[1]
    assert "simulator" in cli("plot", "a.h5:0", "--kind", "policy", status=1).output
    cli("report", "a.h5")
    text = ParsedPage(tmp_path / "a.html").text
    assert "Returns are estimates from episodes: configuration 0." in text
    assert "A simulator has no tables" in text and "the symmetric critic is unbiased" in text


def test_report_of_an_evaluation_file(special_character_model, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"critic": ["asymmetric", "symmetric"], "preset": "paper", "td_steps": 1e4}
    evaluations = fastac.evaluate(special_character_model, out="td.h5", **options)
    cli("report", "td.h5")
    page = ParsedPage(tmp_path / "td.html")
    assert [tag for tag, _ in page.tags].count("img") == 2 and "=<b>$x^$" in page.text
    assert f"{(evaluations[1].error ** 2).mean() ** 0.5:.5g}" in page.text
    assert "1.0045" in page.text and "73.14" in page.text
    cli("report", "td.h5:0")
    assert "1.0045" not in ParsedPage(tmp_path / "td.html").text
    assert "--reach" in cli("report", "td.h5", "--reach", 1, status=1).output
    fastac.report("td.h5", "python.html")
    assert ParsedPage(tmp_path / "python.html").text.count("73.14") == 1


def test_report_of_several_models_has_their_aggregate(train_fake, cli, tmp_path, monkeypatch):
    for function in ("analyze_cases", "_render_figures"):  # the fake trainer stores no memory
        monkeypatch.setattr(f"fastac.reports.page.{function}", lambda results: [])
    train_fake(["tiger", "cheese"], critic=["state", "symmetric"], policy_rate=[1, 2], out="a.h5")
    cli("report", "a.h5", "--tune", "all")
    text = ParsedPage(tmp_path / "a.html").text
    for part in ("Normalized final return", "Performance profiles", "selected on seeds 0 to 2"):
        assert part in text


def test_two_seeds_with_equal_signs_give_no_conclusion(fake_trainer):
    """Both critics' returns are random walks with mean zero."""
    results = fastac.train("tiger", critic=["asymmetric", "symmetric"], seeds=2, first_seed=0)
    comparison = fastac.compare(results)
    _, low, high = comparison[0].difference.mean
    assert low * high > 0
    [paragraph] = list_conclusions(results, comparison, [])
    assert paragraph.endswith("no clear difference from a baseline.")
