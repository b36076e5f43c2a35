"""LF-MMI against path enumeration, finite differences and k2."""

import itertools
import json
import os
import subprocess

import numpy as np
import pytest
import torch

from tests.nnet.devices import DEVICES
from tests.nnet.losses.small_corpus import (
    HIDDEN_DIM,
    OUTPUT_FRAMES,
    PHONE_SEQUENCES,
    UTTERANCE_FRAMES,
    assert_gradient_matches_finite_differences,
    compute_loss,
    is_within_tolerance,
    make_batch,
    make_criterion,
    make_random_logits,
)

K2_MMI_SCRIPT = """
import json, sys, k2, torch
fsa_texts, scores = json.load(sys.stdin)
scores = torch.tensor(scores, requires_grad=True)
dense = k2.DenseFsaVec(torch.nn.functional.pad(scores, (1, 0))[None], torch.IntTensor([[0, 0, len(scores)]]))
graphs = [k2.create_fsa_vec([k2.arc_sort(k2.Fsa.from_str(text))]) for text in fsa_texts]
denominator, numerator = (
    k2.intersect_dense(graph, dense, output_beam=1e3).get_tot_scores(True, True).sum() for graph in graphs
)
loss = denominator - numerator
loss.backward()
print(json.dumps([loss.item(), scores.grad.tolist()]))
"""
K2_FINAL_STATE = 99


def get_leaf_ids(criterion, phone_ids):
    padded_ids = np.pad(phone_ids, 1)
    phone_contexts = np.column_stack([padded_ids[:-2], phone_ids, padded_ids[2:]])
    transition_model = criterion.transition_model
    return transition_model.transition_id_to_pdf[
        transition_model.get_entry_transition_ids(phone_contexts)[:, 0]
    ]


def enumerate_denominator_paths(leaf_count, output_frame_count):
    """Return all paths over `leaf_count` leaves, each of `output_frame_count` `(leaf_id, is_entry)` pairs."""
    entry_steps = [(leaf_id, True) for leaf_id in range(leaf_count)]
    paths = [[(leaf_id, is_entry)] for leaf_id in range(leaf_count) for is_entry in (True, False)]
    for _ in range(output_frame_count - 1):
        paths = [[*path, step] for path in paths for step in [(path[-1][0], False), *entry_steps]]
    return paths


def enumerate_numerator_paths(leaf_ids, batch, tolerance):
    """Return the paths through `leaf_ids` that stay within `tolerance` frames of the alignment."""
    frames = batch.frame_indices[0]
    starts_utterance, ends_utterance = batch.is_at_utterance_bounds[0]
    last_phone_index = len(leaf_ids) - 1
    paths = []
    for first_phone_index, *is_entry in itertools.product(
        range(len(leaf_ids)), *[(True, False)] * len(frames)
    ):
        phone_indices = first_phone_index + np.cumsum([0, *is_entry[1:]])
        if phone_indices[-1] > last_phone_index:
            continue
        if starts_utterance and not (first_phone_index == 0 and is_entry[0]):
            continue
        if ends_utterance and phone_indices[-1] != last_phone_index:
            continue
        phone_frames = zip(phone_indices, frames, strict=True)
        if all(is_within_tolerance(phone_index, frame, tolerance) for phone_index, frame in phone_frames):
            paths.append(list(zip(leaf_ids[phone_indices], is_entry, strict=True)))
    return paths


def compute_total_log_prob(criterion, scores, paths):
    log_unigram = criterion.denominator.unigram.cpu().double().log().numpy()
    log_bigram = criterion.denominator.bigram.cpu().double().log().numpy()
    scores = scores.detach().cpu().double().numpy()
    path_log_probs = []
    for path in paths:
        log_prob = log_unigram[path[0][0]]
        for (previous_leaf_id, _), (leaf_id, is_entry) in itertools.pairwise(path):
            if is_entry:
                log_prob += log_bigram[previous_leaf_id, leaf_id]
        for frame, (leaf_id, is_entry) in enumerate(path):
            log_prob += scores[frame, leaf_id if is_entry else leaf_id + len(log_unigram)]
        path_log_probs.append(log_prob)
    return np.logaddexp.reduce(path_log_probs)


def format_k2_fsa(arcs, final_states):
    """Return k2's text format for `arcs`, each `(source, target, pdf_id, score)`. A label is a pdf id + 1."""
    k2_arcs = [(source, target, pdf_id + 1, score) for source, target, pdf_id, score in arcs]
    k2_arcs += [(state, K2_FINAL_STATE, -1, 0) for state in final_states]
    return "".join("{} {} {} {}\n".format(*arc) for arc in sorted(k2_arcs)) + str(K2_FINAL_STATE)


def format_denominator_fsa(log_unigram, log_bigram):
    """Return an FSA whose state `leaf_id + 1` is inside that leaf."""
    leaf_count = len(log_unigram)
    arcs = []
    for leaf_id in range(leaf_count):
        state = leaf_id + 1
        self_loop_pdf_id = leaf_id + leaf_count
        arcs.append((0, state, leaf_id, log_unigram[leaf_id]))
        arcs.append((0, state, self_loop_pdf_id, log_unigram[leaf_id]))
        arcs.append((state, state, self_loop_pdf_id, 0))
        arcs += [(state, next_id + 1, next_id, log_bigram[leaf_id][next_id]) for next_id in range(leaf_count)]
    return format_k2_fsa(arcs, range(1, leaf_count + 1))


def format_numerator_fsa(leaf_ids, log_unigram, log_bigram):
    """Return an FSA whose state `index + 1` is inside the phone at `index`."""
    arcs = []
    for index, leaf_id in enumerate(leaf_ids):
        lm_score = log_bigram[leaf_ids[index - 1]][leaf_id] if index else log_unigram[leaf_id]
        arcs.append((index, index + 1, leaf_id, lm_score))
        arcs.append((index + 1, index + 1, leaf_id + len(log_unigram), 0))
    return format_k2_fsa(arcs, [len(leaf_ids)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("start_frame", "stop_frame"), [(0, UTTERANCE_FRAMES), (0, 12), (4, 15), (8, UTTERANCE_FRAMES)]
)
def test_lfmmi_loss_matches_path_enumeration(device, start_frame, stop_frame):
    tolerance = 3
    output_frame_count = 5
    criterion = make_criterion("lfmmi", device, tolerance=tolerance)
    batch = make_batch(output_frame_count, start_frame, stop_frame)
    logits = make_random_logits(criterion, output_frame_count, device)
    denominator_paths = enumerate_denominator_paths(
        criterion.transition_model.tree.pdf_count, output_frame_count
    )
    expected_loss = 0
    for phone_ids, scores in zip(PHONE_SEQUENCES, logits, strict=True):
        numerator_paths = enumerate_numerator_paths(get_leaf_ids(criterion, phone_ids), batch, tolerance)
        expected_loss += compute_total_log_prob(criterion, scores, denominator_paths)
        expected_loss -= compute_total_log_prob(criterion, scores, numerator_paths)
    assert compute_loss(criterion, logits, batch).item() == pytest.approx(expected_loss, abs=1e-3)
    assert_gradient_matches_finite_differences(lambda scores: compute_loss(criterion, scores, batch), logits)


def test_lfmmi_cross_entropy_head_targets_numerator_posteriors():
    criterion = make_criterion("lfmmi", cross_entropy=0.0)
    regularized_criterion = make_criterion("lfmmi", cross_entropy=0.5)
    logits = make_random_logits(criterion, OUTPUT_FRAMES)
    batch = make_batch(OUTPUT_FRAMES)
    actual_term = compute_loss(regularized_criterion, logits, batch) - compute_loss(criterion, logits, batch)

    denominator_log_prob = criterion.denominator.compute_log_prob(logits, torch.ones(2))
    numerator_log_prob = denominator_log_prob - compute_loss(criterion, logits, batch)
    (numerator_posteriors,) = torch.autograd.grad(numerator_log_prob, logits)
    head = regularized_criterion.output
    head_logits = head(logits[..., :HIDDEN_DIM].detach())
    cross_entropy = torch.nn.functional.cross_entropy(
        head_logits.mT, numerator_posteriors.mT, reduction="sum"
    )
    expected_term = 0.5 * cross_entropy
    torch.testing.assert_close(actual_term, expected_term)
    torch.testing.assert_close(
        torch.autograd.grad(actual_term, head.weight), torch.autograd.grad(expected_term, head.weight)
    )


@pytest.mark.skipif(not os.environ.get("K2_PYTHON"), reason="needs K2_PYTHON")
def test_lfmmi_loss_and_gradient_match_k2():
    criterion = make_criterion("lfmmi", tolerance=100)
    logits = make_random_logits(criterion, 20)
    loss = compute_loss(criterion, logits, make_batch(20))
    (gradients,) = torch.autograd.grad(loss, logits)
    log_unigram = criterion.denominator.unigram.log().tolist()
    log_bigram = criterion.denominator.bigram.log().tolist()
    denominator_fsa = format_denominator_fsa(log_unigram, log_bigram)
    expected_loss = 0
    for phone_ids, scores, gradient in zip(PHONE_SEQUENCES, logits, gradients, strict=True):
        numerator_fsa = format_numerator_fsa(
            get_leaf_ids(criterion, phone_ids).tolist(), log_unigram, log_bigram
        )
        request = json.dumps([[denominator_fsa, numerator_fsa], scores.tolist()])
        process = subprocess.run(
            [os.environ["K2_PYTHON"], "-c", K2_MMI_SCRIPT], input=request, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        utterance_loss, expected_gradient = json.loads(process.stdout)
        torch.testing.assert_close(gradient, torch.tensor(expected_gradient), atol=1e-4, rtol=0)
        expected_loss += utterance_loss
    assert loss.item() == pytest.approx(expected_loss, abs=1e-3)
