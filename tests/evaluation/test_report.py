"""Tests of the HTML report, `hybrid compare` and `hybrid diagnose`."""

import json
import shutil

import pytest
import soundfile

from hybrid.core.errors import HybridError
from hybrid.corpus.datadir import read_data_dir

HTML_INJECTION = "<img/src=x/onerror=alert(1)></svg><script>document.title=1</script>$x^$"


@pytest.fixture(scope="module")
def browser(launch_browser):
    return launch_browser()


def open_page(browser, path):
    """Open the file `path`, and assert that it requests no other resource."""
    page = browser.new_page()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    return page


def read_attributions(decode_directory):
    return json.loads((decode_directory / "diagnosis/causes.json").read_text())["findings"]


def test_report_shows_recipe_results_and_charts(recipe, browser):
    page = open_page(browser, recipe.work / "report.html")
    rows = [row for row in json.loads((recipe.work / "results.json").read_text()) if row["set"] == "test"]
    displayed_wers = page.locator("table.systems").first.locator("td b").all_inner_texts()
    assert displayed_wers == [f"{row['wer']:.2f}" for row in rows]
    for text in ("times real time", "epoch", "kHz"):
        assert page.locator("svg", has_text=text).count()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_report_escapes_transcripts_and_system_names(recipe, run_hybrid, browser, tmp_path):
    (tmp_path / "ref").write_text(f"{HTML_INJECTION} a {HTML_INJECTION} c\n")
    (tmp_path / "hyp").write_text(f"{HTML_INJECTION} a b c d\n")
    run_hybrid("compare", tmp_path / "ref", tmp_path / "hyp", "--html", tmp_path / "files.html")
    page = open_page(browser, tmp_path / "files.html")
    assert page.locator(".pairs .sub span").all_inner_texts() == [HTML_INJECTION, "b"]
    assert page.locator(".pairs .ins").count() == 1
    assert not page.locator("script, img").count()
    name = HTML_INJECTION.replace("/", " ")
    (tmp_path / name).symlink_to(recipe.work)
    run_hybrid(
        "compare", tmp_path / name, recipe.work / "exp/tri3/decode_test", "--html", tmp_path / "work.html"
    )
    page = open_page(browser, tmp_path / "work.html")
    assert page.locator("svg", has_text=name).count()
    assert not page.locator("script, img").count()


def test_compare_prints_differences_from_first_system(run_hybrid, tmp_path, capsys):
    for name, text in (("ref", "a b"), ("one", "a"), ("two", "a b"), ("three", "")):
        (tmp_path / name).write_text("".join(f"u{index} {text}\n" for index in range(5)))
    run_hybrid("compare", *(tmp_path / name for name in ("ref", "one", "two", "three")))
    assert [line for line in capsys.readouterr().out.splitlines() if "changes" in line] == [
        "WER changes by -50.00; 95% interval -50.00 to -50.00",
        "WER changes by +50.00; 95% interval +50.00 to +50.00",
    ]


def test_compare_does_not_overwrite_file_that_is_not_a_report(run_hybrid, tmp_path):
    for name in ("ref", "one", "two"):
        (tmp_path / name).write_text("u0 a b\n")
    with pytest.raises(HybridError, match="is not a hybrid report"):
        run_hybrid("compare", tmp_path / "ref", tmp_path / "one", "--html", tmp_path / "two")


def test_diagnose_attributes_injected_errors_to_their_causes(recipe, run_hybrid, tmp_path):
    model = recipe.work / "exp/dnn_lfmmi"
    test_set = recipe.directory / "test"
    narrow_beam_decode = tmp_path / "narrow_beam"
    run_hybrid("decode", model, test_set, narrow_beam_decode, "--max-active", 1, "--min-active", 0)
    high_penalty_decode = tmp_path / "high_penalty"
    high_penalty_flags = ["--word-penalty", 60, "--beam", 200, "--lattice-beam", 150]
    run_hybrid("decode", model, test_set, high_penalty_decode, *high_penalty_flags)

    mislabeled_set = tmp_path / "data"
    mislabeled_set.mkdir()
    utterance = next(utterance for utterance in read_data_dir(test_set) if len(utterance.words) > 2)
    samples, rate_hz = soundfile.read(utterance.recording.source)
    for name, text in (("new", "zebra"), ("wrong", "bad bad bad")):
        soundfile.write(mislabeled_set / f"{name}.wav", samples, rate_hz)
        (mislabeled_set / f"{name}.txt").write_text(text)
    mislabeled_decode = tmp_path / "mislabeled"
    run_hybrid("decode", model, mislabeled_set, mislabeled_decode)

    for decode_directory in (narrow_beam_decode, high_penalty_decode, mislabeled_decode):
        run_hybrid("diagnose", decode_directory)
    for decode_directory, expected_cause in ((narrow_beam_decode, "search"), (high_penalty_decode, "lm")):
        causes = [attribution["cause"] for attribution in read_attributions(decode_directory)]
        assert causes.count(expected_cause) > 0.7 * len(causes)
    attributions = read_attributions(mislabeled_decode)
    actual = {(attribution["utterance"], attribution["cause"]) for attribution in attributions}
    assert actual == {("new", "lexicon"), ("wrong", "acoustics")}


def test_compare_rejects_decodes_with_same_ids_but_different_references(recipe, run_hybrid, tmp_path):
    data_directory = tmp_path / "data"
    shutil.copytree(recipe.directory / "test", data_directory, ignore=shutil.ignore_patterns("*.wav"))
    text_file = data_directory / "text"
    text_file.write_text(text_file.read_text().replace("cab", "e"))
    run_hybrid("decode", recipe.work / "exp/tri3", data_directory, tmp_path / "output")
    with pytest.raises(HybridError, match="no two of these have the same references"):
        run_hybrid("compare", recipe.work / "exp/tri3/decode_test", tmp_path / "output")
