"""sMBR, MPE and MMI against path enumeration and finite differences."""

import itertools

import numpy as np
import pytest
import torch

from hybrid.lattice.concat_split import concatenate_lattices
from hybrid.lattice.forward_backward import LatticeScales, find_best_words
from hybrid.nnet.losses.differentiable_lattice import DifferentiableLattice
from hybrid.search.raw_lattice import LATTICE_ARC_DTYPE, Lattice
from tests.nnet.devices import DEVICES
from tests.nnet.losses.small_corpus import (
    ALIGNMENTS,
    LANG,
    TRANSCRIPTS,
    TRANSITION_MODEL,
    UTTERANCE_FRAMES,
    assert_gradient_matches_finite_differences,
    compute_loss,
    make_batch,
    make_criterion,
    make_random_logits,
)

CRITERION_NAMES = ["smbr", "mpe", "mmi"]
TRANSITION_ID_TO_PDF = TRANSITION_MODEL.transition_id_to_pdf


def make_random_lattice(rng, transition_ids, frame_count):
    """Return a lattice with two states after each frame, connected by an epsilon arc."""
    state_pairs = [(0, 1), (0, 2)]
    for frame in range(1, frame_count):
        state_pairs += itertools.product((2 * frame - 1, 2 * frame), (2 * frame + 1, 2 * frame + 2))
    arcs = [
        (source, target, rng.choice(transition_ids), 0, rng.random(), 0) for source, target in state_pairs
    ]
    arcs += [(2 * frame + 1, 2 * frame + 2, 0, 0, rng.random(), 0) for frame in range(frame_count)]
    state_frames = ((np.arange(2 * frame_count + 1) + 1) // 2).astype(np.int32)
    return Lattice(np.array(sorted(arcs, key=lambda arc: arc[1]), LATTICE_ARC_DTYPE), state_frames)


def enumerate_paths(lattice, start_state=0):
    """Return the graph cost and transition ids of every path from `start_state` to the final state."""
    if start_state == len(lattice.state_frames) - 1:
        return [(0.0, [])]
    paths = []
    for arc in lattice.arcs[lattice.arcs["source"] == start_state]:
        emitted_ids = [arc["tid"]] if arc["tid"] > 0 else []
        for cost, transition_ids in enumerate_paths(lattice, arc["target"]):
            paths.append((cost + arc["graph"], emitted_ids + transition_ids))
    return paths


def get_first_path_alignment(lattice):
    _, transition_ids = enumerate_paths(lattice)[0]
    return np.array(transition_ids)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("criterion_name", CRITERION_NAMES)
def test_lattice_loss_matches_path_enumeration(criterion_name, device):
    criterion = make_criterion(criterion_name, device)
    rng = np.random.default_rng(1)
    frame_count = 3
    lattices = [make_random_lattice(rng, np.unique(ALIGNMENTS[0]), frame_count) for _ in range(2)]
    alignments = np.array([get_first_path_alignment(lattice) for lattice in lattices])
    logits = make_random_logits(criterion, frame_count, device)

    def compute_lattice_loss(scores):
        batch_lattice = concatenate_lattices(lattices, [0, frame_count])
        denominator = DifferentiableLattice(batch_lattice, TRANSITION_ID_TO_PDF, scores.flatten(0, 1))
        return criterion.compute_lattice_loss(denominator, alignments.ravel(), scores.flatten(0, 1))

    base_phones = LANG.phones.base_indices[TRANSITION_MODEL.transition_id_to_phone]
    accuracy_classes = TRANSITION_ID_TO_PDF if criterion_name == "smbr" else base_phones
    frames = range(frame_count)
    expected_loss = 0
    for lattice, alignment, scores in zip(lattices, alignments, logits.detach().cpu().numpy(), strict=True):
        graph_costs, path_alignments = map(np.array, zip(*enumerate_paths(lattice), strict=True))
        path_weights = np.exp(scores[frames, TRANSITION_ID_TO_PDF[path_alignments]].sum(axis=1) - graph_costs)
        if criterion_name == "mmi":
            expected_loss += (
                np.log(path_weights.sum()) - scores[frames, TRANSITION_ID_TO_PDF[alignment]].sum()
            )
        else:
            error_counts = (accuracy_classes[path_alignments] != accuracy_classes[alignment]).sum(axis=1)
            expected_loss += np.average(error_counts, weights=path_weights)
    assert compute_lattice_loss(logits).item() == pytest.approx(expected_loss, abs=1e-3)
    assert_gradient_matches_finite_differences(compute_lattice_loss, logits)


def test_mmi_drops_frame_whose_reference_pdf_is_not_in_lattice():
    criterion = make_criterion("mmi")
    lattice = make_random_lattice(np.random.default_rng(1), ALIGNMENTS[0], 3)
    alignment = get_first_path_alignment(lattice)
    alignment[1] = ALIGNMENTS[1][0]  # silence, which the first utterance lacks
    scores = make_random_logits(criterion, 3)[0]
    denominator = DifferentiableLattice(lattice, TRANSITION_ID_TO_PDF, scores)
    (gradient,) = torch.autograd.grad(criterion.compute_lattice_loss(denominator, alignment, scores), scores)
    assert gradient.any(dim=1).tolist() == [True, False, True]


@pytest.mark.parametrize("criterion_name", CRITERION_NAMES)
def test_gradient_descent_on_lattice_loss_makes_best_path_equal_transcript(criterion_name):
    criterion = make_criterion(criterion_name)
    batch = make_batch(UTTERANCE_FRAMES)
    logits = make_random_logits(criterion, UTTERANCE_FRAMES)
    for _ in range(60):
        logits = logits - torch.autograd.grad(compute_loss(criterion, logits, batch), logits)[0]
    hypotheses = []
    for scores in logits.detach().numpy() - criterion.log_priors:
        word_ids = find_best_words(criterion.generate_lattice(scores), LatticeScales(10))
        hypotheses.append([LANG.words[word_id] for word_id in word_ids])
    assert hypotheses == TRANSCRIPTS
