"""Tests of `hybrid latgen` against the outputs that make_kaldi_output.sh generates with Kaldi."""

import gzip
import os
import subprocess
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest

from hybrid.core.errors import HybridError

FIXTURE_DIRECTORY = Path(__file__).parent
MODEL_FILE = FIXTURE_DIRECTORY / "chain.mdl"
SCORES_FILE = FIXTURE_DIRECTORY / "scores.txt"
SCORES_RSPECIFIER = f"ark:{SCORES_FILE}"
FLAGS = ("--acoustic-scale=0.5", "--lattice_beam=2", "--allow-partial", "--prune-interval=25")


def parse_lattice_paths(archive_text):
    """Return the paths of a text archive of compact lattices.

    The result maps (utterance_id, word_ids) to ([graph_cost, acoustic_cost], transition_ids).
    """
    paths = {}
    for lattice_text in archive_text.strip().split("\n\n"):
        (utterance_id,), *rows = (line.split() for line in lattice_text.splitlines())
        arcs_by_source = defaultdict(list)
        for source, *fields in rows:
            weight = fields.pop() if fields and "," in fields[-1] else "0,0,"
            graph_cost, acoustic_cost, alignment_text = weight.split(",")
            arc_alignment = alignment_text.split("_") if alignment_text else []
            arc_costs = np.array([graph_cost, acoustic_cost], float)
            arcs_by_source[source].append((fields, arc_costs, arc_alignment))

        queue = deque([("0", (), 0, [])])
        while queue:
            state, word_ids, costs, alignment = queue.popleft()
            for fields, arc_costs, arc_alignment in arcs_by_source[state]:
                if fields:
                    target, word_id = fields
                    queue.append((target, (*word_ids, word_id), costs + arc_costs, alignment + arc_alignment))
                else:  # a final weight
                    paths[utterance_id, word_ids] = ((costs + arc_costs).tolist(), alignment + arc_alignment)
    return paths


@pytest.mark.parametrize("graph_template", ["{}/vector.fst", "{}/const.fst", "cat '{}/const.fst' |"])
def test_latgen_words_alignments_and_lattices_match_kaldi(run_hybrid, tmp_path, graph_template):
    wspecifiers = (
        f"ark,t:|gzip -c >'{tmp_path}/lat.gz'",
        f"ark,t:{tmp_path}/words.txt",
        f"ark,t:{tmp_path}/alignments.txt",
    )
    graph = graph_template.format(FIXTURE_DIRECTORY)
    run_hybrid("latgen", *FLAGS, MODEL_FILE, graph, SCORES_RSPECIFIER, *wspecifiers)
    for file_name in ("words.txt", "alignments.txt"):
        assert (tmp_path / file_name).read_text() == (FIXTURE_DIRECTORY / file_name).read_text()

    actual_paths = parse_lattice_paths(gzip.decompress((tmp_path / "lat.gz").read_bytes()).decode())
    kaldi_paths = parse_lattice_paths((FIXTURE_DIRECTORY / "lattices.txt").read_text())
    total_costs = {key: costs[0] + 0.5 * costs[1] for key, (costs, _) in kaldi_paths.items()}
    min_costs = {}
    for (utterance_id, _), cost in total_costs.items():
        min_costs[utterance_id] = min(cost, min_costs.get(utterance_id, np.inf))
    keys_within_beam = [key for key, cost in total_costs.items() if cost < min_costs[key[0]] + 2]
    assert len(keys_within_beam) > len(min_costs)
    for key in keys_within_beam:
        expected_costs, expected_alignment = kaldi_paths[key]
        assert actual_paths[key] == (pytest.approx(expected_costs, abs=1e-3), expected_alignment)


def test_latgen_reads_per_utterance_graphs_from_table(run_hybrid, tmp_path):
    expected_lines = (FIXTURE_DIRECTORY / "words.txt").read_text().splitlines()[::-2]
    scp_lines = [f"{line.split()[0]} {FIXTURE_DIRECTORY}/vector.fst\n" for line in expected_lines]
    (tmp_path / "scp").write_text("".join(scp_lines))
    wspecifiers = ("ark:/dev/null", f"ark,t:{tmp_path}/words")
    run_hybrid("latgen", *FLAGS, MODEL_FILE, f"scp:{tmp_path}/scp", SCORES_RSPECIFIER, *wspecifiers)
    assert (tmp_path / "words").read_text().splitlines() == expected_lines


@pytest.mark.skipif("KALDI_BIN" not in os.environ, reason="set KALDI_BIN to Kaldi's binary directory")
@pytest.mark.parametrize("determinize", ["true", "false"])
@pytest.mark.parametrize(
    ("wspecifier", "rspecifier"),
    [("ark:{0}/a", "ark:{0}/a"), ("ark,t:{0}/a", "ark:{0}/a"), ("ark,scp:{0}/a,{0}/b", "scp:{0}/b")],
)
def test_latgen_lattices_are_readable_by_kaldi(run_hybrid, tmp_path, determinize, wspecifier, rspecifier):
    inputs = (MODEL_FILE, FIXTURE_DIRECTORY / "const.fst", SCORES_RSPECIFIER)
    run_hybrid("latgen", *FLAGS, f"--determinize-lattice={determinize}", *inputs, wspecifier.format(tmp_path))
    program = Path(os.environ["KALDI_BIN"]) / "lattice-best-path"
    process = subprocess.run(
        [program, "--acoustic-scale=0.5", rspecifier.format(tmp_path), "ark:/dev/null", "ark,t:-"],
        capture_output=True,
    )
    assert process.stdout == (FIXTURE_DIRECTORY / "alignments.txt").read_bytes()


@pytest.mark.parametrize(
    ("model_name", "graph_name", "rspecifier", "message"),
    [
        ("const.fst", "const.fst", SCORES_RSPECIFIER, "not a Kaldi model"),
        ("chain.mdl", "chain.mdl", SCORES_RSPECIFIER, "not a binary FST"),
        ("chain.mdl", "const.fst", "scores.txt", "not a table specifier"),
        ("chain.mdl", "const.fst", "ark:missing_file", "cannot use the table"),
        ("chain.mdl", "const.fst", "ark:echo 'u [ 1 2 ]' |", "scores for 2 pdfs"),
        ("chain.mdl", "const.fst", f"ark:head -c -20 '{SCORES_FILE}' |", "is truncated"),
        ("chain.mdl", "const.fst", f"ark:cat '{SCORES_FILE}'; false |", "its command failed"),
    ],
)
def test_latgen_rejects_invalid_inputs(run_hybrid, model_name, graph_name, rspecifier, message):
    inputs = (FIXTURE_DIRECTORY / model_name, FIXTURE_DIRECTORY / graph_name, rspecifier)
    with pytest.raises(HybridError, match=message):
        run_hybrid("latgen", *inputs, "ark:/dev/null")


@pytest.mark.parametrize("value", ["nan", "inf"])
def test_latgen_names_utterance_with_invalid_scores_and_decodes_others(run_hybrid, tmp_path, caplog, value):
    (tmp_path / "scores").write_text(f"invalid [ 0 {value} 0 0 0 0 ]\n{SCORES_FILE.read_text()}")
    inputs = (MODEL_FILE, FIXTURE_DIRECTORY / "const.fst", f"ark:{tmp_path}/scores")
    run_hybrid("latgen", *FLAGS, *inputs, "ark:/dev/null", f"ark,t:{tmp_path}/words")
    assert "could not decode invalid: the acoustic scores must be finite" in caplog.text
    assert (tmp_path / "words").read_text() == (FIXTURE_DIRECTORY / "words.txt").read_text()
