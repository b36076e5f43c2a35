"""H: expanding the context-dependent phones of a WFST into HMM transitions."""

from collections.abc import Iterable

import numpy as np

from hybrid.graph.fst import Fst, make_arcs, split_arcs
from hybrid.hmm.transition_model import TransitionModel, get_self_loop_id

TRANSITION_SCALE = 0.1  # Kaldi's self-loop scale: about the same weight as the acoustic scores


def expand_phones(
    fst: Fst, is_phone: np.ndarray, phone_contexts: np.ndarray, transition_model: TransitionModel
) -> Fst:
    """Replace each phone arc by a chain of the transition ids that enter its HMM states, without self-loops.

    Args:
        fst: The WFST to expand.
        is_phone: (arc_count,) selects the arcs to replace. The others are copied.
        phone_contexts: (phone_arc_count, 3) the left, center and right phone of each selected arc.
        transition_model: Provides the tree and topology. In the CTC topology, the blank state is optional.
    """
    phone_arcs = fst.arcs[is_phone]
    entry_transition_ids = transition_model.get_entry_transition_ids(phone_contexts)
    chain_lengths = np.full(len(phone_arcs), transition_model.states_per_phone)
    chains = split_arcs(phone_arcs, entry_transition_ids.ravel(), chain_lengths, fst.state_count)
    arc_groups = [chains]
    if transition_model.topology == "ctc":
        blank_skipping_arcs = phone_arcs.copy()
        blank_skipping_arcs["input"] = entry_transition_ids[:, 0]
        arc_groups.append(blank_skipping_arcs)
    arc_groups.append(fst.arcs[~is_phone])
    return fst.with_arcs(*arc_groups, new_state_count=len(chains) - len(phone_arcs))


def add_self_loops(fst: Fst, transition_model: TransitionModel, entry_states: Iterable[int] = ()) -> Fst:
    """Return `fst` with the HMM self-loops and the scaled transition costs of `transition_model` added.

    A self-loop is placed on the target of the arc that enters the HMM state. The loop gets a new state,
    followed by an epsilon arc, if that target also has incoming arcs with other labels, is the start
    state, or is one of the `entry_states`, which get incoming arcs later.
    """
    arcs = fst.arcs.copy()
    transition_id_count = len(transition_model.transition_id_to_pdf)
    pair_keys, arc_to_pair = np.unique(
        arcs["target"].astype(np.int64) * transition_id_count + arcs["input"], return_inverse=True
    )
    targets, transition_ids = np.divmod(pair_keys, transition_id_count)
    is_emitting = transition_ids > 0
    is_shared = np.bincount(np.append(targets, [fst.start, *entry_states]), minlength=fst.state_count) > 1
    needs_new_state = is_shared[targets] & is_emitting
    loop_states = np.where(needs_new_state, fst.state_count + np.cumsum(needs_new_state) - 1, targets)
    arcs["target"] = loop_states[arc_to_pair]
    self_loops = make_arcs(loop_states, loop_states, get_self_loop_id(transition_ids))[is_emitting]
    epsilon_arcs = make_arcs(loop_states[needs_new_state], targets[needs_new_state])
    result = fst.with_arcs(arcs, self_loops, epsilon_arcs, new_state_count=len(epsilon_arcs))
    result.arcs["cost"] += TRANSITION_SCALE * transition_model.transition_costs[result.arcs["input"]]
    return result
