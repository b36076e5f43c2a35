"""For each format that this package parses, a corrupt file gives a valid result or a HybridError."""

import io
import os
import random
import re
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from hybrid.core.errors import HybridError
from hybrid.corpus.special_tokens import RESERVED_SYMBOLS
from hybrid.graph.decoding_graph import compile_graph_in_place, validate_graph
from hybrid.graph.openfst_io import parse_fst
from hybrid.kaldi.dict_directory import read_pronunciations
from hybrid.kaldi.transition_model_reader import read_transition_model
from hybrid.lm.arpa import read_arpa
from tests.oracles import compute_sentence_log_prob

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FIXTURE_DIRECTORY = Path(__file__).parent
ARPA = rb"""\data\
ngram 1=5
ngram 2=2
ngram 3=1

\1-grams:
-99 <s> -0.5
-0.6 </s>
-0.4 a -0.2
-0.5 b -0.3
-2 <unk>

\2-grams:
-0.1 <s> a -0.7
-0.15 a </s>

\3-grams:
-0.05 b a b

\end\
"""
LEXICON = ";;; words\nA AH\nA(2)\tEY # stressed\nné n e 1\n<UNK> spn\n".encode()
LEXICONP = b"a 1.0 AH\na(2) 0.25 EY\n!sil 1 sil\nb 5e-05 B IY\n"
VECTOR_FST = (FIXTURE_DIRECTORY / "vector.fst").read_bytes()
CONST_FST = (FIXTURE_DIRECTORY / "const.fst").read_bytes()
PDF_COUNT = 6
WORD_COUNT = 4

# Byte offsets in vector.fst.
FLAGS_OFFSET = 30
START_STATE_OFFSET = 42
BODY_OFFSET = 66

EDGE_CASE_INTEGERS = [0, 1, -1, -2, 7, 1 << 20, 1 << 30, 2**31 - 1, -(2**31)]
BINARY_REPLACEMENTS = [
    *(struct.pack("<i", value) for value in EDGE_CASE_INTEGERS),
    *(struct.pack("<q", value) for value in (-1, 1 << 32, 1 << 62, -(1 << 63))),
    *(struct.pack("<f", value) for value in (np.nan, np.inf, -np.inf, -3e38)),
]
TEXT_REPLACEMENTS = [
    *(str(value).encode() for value in [*EDGE_CASE_INTEGERS, 10**30]),
    *b"nan inf -inf 1e39 1e308 -1e308 1e-60 # #0 #0(2) <s> </s> <UNK> (2) \\ \\end\\".split(),
    b"",
]
MUTATIONS = ["flip_bit", "truncate", "delete_line", "duplicate_line", "move_line", *["replace_value"] * 3]


def patch_bytes(content, offset, replacement):
    return content[:offset] + replacement + content[offset + len(replacement) :]


def make_fst_with_symbol_table():
    """Return vector.fst with an input symbol table of one symbol."""
    table = struct.pack("<ii1sqqi1sq", 2125658996, 1, b"t", 1, 1, 1, b"a", 0)
    return patch_bytes(VECTOR_FST[:BODY_OFFSET], FLAGS_OFFSET, b"\1") + table + VECTOR_FST[BODY_OFFSET:]


def mutate_content(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        offset = rng.randrange(len(content) + 1)
        lines = content.splitlines(keepends=True) or [b""]
        line_index = rng.randrange(len(lines))
        tokens = list(re.finditer(rb"[^\s=]+", content))
        match rng.choice(MUTATIONS):
            case "flip_bit" if offset < len(content):
                content = patch_bytes(content, offset, bytes([content[offset] ^ 1 << rng.randrange(8)]))
            case "truncate":
                content = content[:offset]
            case "delete_line":
                content = b"".join(lines[:line_index] + lines[line_index + 1 :])
            case "duplicate_line":
                content = b"".join(lines[: line_index + 1] + lines[line_index:])
            case "move_line":
                lines.insert(rng.randrange(len(lines)), lines.pop(line_index))
                content = b"".join(lines)
            case "replace_value" if b"\0" in content:
                content = patch_bytes(content, offset, rng.choice(BINARY_REPLACEMENTS))
            case "replace_value" if tokens:
                start, stop = rng.choice(tokens).span()
                content = content[:start] + rng.choice(TEXT_REPLACEMENTS) + content[stop:]
    return content


def check_arpa(path):
    lm = read_arpa(path)
    assert len(set(lm.words)) == len(lm.words)
    assert np.isfinite(lm.log_probs).all() and np.isfinite(lm.backoffs).all()
    assert np.isfinite(compute_sentence_log_prob(lm, lm.words[2:]))


def check_lexicon(path):
    for word, phones, probability in read_pronunciations(path):
        assert word and word not in RESERVED_SYMBOLS and phones
        assert 0 < np.float32(probability) <= 1


def parse_graph(content):
    transition_id_to_pdf = np.arange(-1, PDF_COUNT, dtype=np.int32)
    return compile_graph_in_place(parse_fst(io.BytesIO(content), "fst"), transition_id_to_pdf)


def check_fst(path):
    graph = parse_graph(path.read_bytes())
    if message := validate_graph(graph, PDF_COUNT, WORD_COUNT):
        raise HybridError(message)
    assert set(graph.arcs["target"]) | {graph.start} <= set(range(len(graph.final_costs)))
    assert (graph.final_costs > -1e30).all() and (graph.arcs["cost"] > -1e30).all()


def check_model(path):
    pdfs, phones, hmm_states, *_ = (array[1:] for array in read_transition_model(str(path)))
    assert len(pdfs) and pdfs.min() >= 0 and hmm_states.min() >= 0
    assert 0 < phones.min() <= phones.max() < 1 << 20  # phone ids are used as array indices


SEED_FILES = {
    "lm.arpa": (check_arpa, ARPA),
    "lexicon.txt": (check_lexicon, LEXICON),
    "lexiconp.txt": (check_lexicon, LEXICONP),
    "vector.fst": (check_fst, VECTOR_FST),
    "const.fst": (check_fst, CONST_FST),
    "symbols.fst": (check_fst, make_fst_with_symbol_table()),
} | {
    file_name: (check_model, (FIXTURE_DIRECTORY / file_name).read_bytes().partition(b"<LogProbs>")[0])
    for file_name in ("gmm.mdl", "chain.mdl", "gmm.text.mdl", "chain.text.mdl")
}


@pytest.mark.parametrize("file_name", SEED_FILES)
def test_parser_returns_valid_result_or_rejects_mutated_file(tmp_path, file_name):
    check_file, content = SEED_FILES[file_name]
    path = tmp_path / file_name
    path.write_bytes(content)
    check_file(path)
    for seed in range(150):
        path.write_bytes(mutate_content(content, random.Random(seed)))
        with suppress(HybridError):
            check_file(path)


@pytest.mark.parametrize("cost", [np.nan, -np.inf, -3e38])
@pytest.mark.parametrize(("offset", "message"), [(BODY_OFFSET, "a final cost"), (BODY_OFFSET + 20, "an arc")])
def test_validate_graph_rejects_nan_and_large_negative_costs(cost, offset, message):
    graph = parse_graph(patch_bytes(VECTOR_FST, offset, struct.pack("<f", cost)))
    assert validate_graph(graph, PDF_COUNT, WORD_COUNT).startswith(message)


def test_validate_graph_rejects_word_id_above_maximum_vocabulary_size():
    graph = parse_graph(patch_bytes(VECTOR_FST, BODY_OFFSET + 16, struct.pack("<i", 1 << 30)))
    assert "word id that is out of range" in validate_graph(graph, PDF_COUNT, 2**31 - 1)


def test_validate_graph_rejects_missing_start_state():
    graph = parse_graph(patch_bytes(VECTOR_FST, START_STATE_OFFSET, struct.pack("<q", -1)))
    assert validate_graph(graph, PDF_COUNT, WORD_COUNT) == "it has no start state"


def test_validate_graph_rejects_arc_without_source_state():
    graph = parse_graph(VECTOR_FST)
    graph.offsets[0] = 1
    assert "offsets are inconsistent" in validate_graph(graph, PDF_COUNT, WORD_COUNT)


def test_parse_fst_reads_aligned_fst_from_file_but_not_from_pipe():
    # The type name "const" is one byte shorter than "vector".
    header = patch_bytes(CONST_FST[: BODY_OFFSET - 1], FLAGS_OFFSET - 1, b"\4")
    content = header + bytes(-len(header) % 16) + CONST_FST[BODY_OFFSET - 1 :]
    np.testing.assert_array_equal(parse_graph(content).arcs, parse_graph(VECTOR_FST).arcs)
    read_fd, write_fd = os.pipe()
    os.write(write_fd, content)
    os.close(write_fd)
    with os.fdopen(read_fd, "rb") as pipe, pytest.raises(HybridError, match="cannot be read from a pipe"):
        parse_fst(pipe, "-")
