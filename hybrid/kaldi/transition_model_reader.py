"""A parser of the transition model at the start of a Kaldi GMM, nnet3 or chain `final.mdl`."""

import struct
from typing import IO, NamedTuple

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.kaldi.table_io import open_input

_MAX_TOKEN_BYTES = 64
_MAX_PHONES = 1 << 20
_MAX_TRANSITION_IDS = 1 << 22  # large models have about 100,000

KaldiTopology = dict[int, list[list[int]]]  # by phone and HMM state, the destination states


class KaldiTransitionModel(NamedTuple):
    """Kaldi's transition model, as arrays indexed by transition id. Id 0 is epsilon, with pdf -1.

    `is_final` marks the transitions into a phone's final state.
    """

    transition_id_to_pdf: np.ndarray
    transition_id_to_phone: np.ndarray
    transition_id_to_hmm_state: np.ndarray
    is_self_loop: np.ndarray
    is_final: np.ndarray


class _TokenReader:
    """Read tokens and integers from a stream in Kaldi's text or binary format."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        first_bytes = file.read(2)
        self.is_binary = first_bytes == b"\0B"
        self._lookahead = b"" if self.is_binary else first_bytes

    def read_token(self) -> str:
        """Return the next whitespace-delimited token, truncated to `_MAX_TOKEN_BYTES`."""
        token = self._lookahead.strip()
        self._lookahead = b""
        while True:
            byte = self._file.read(1)
            if not byte or (token and byte.isspace()) or len(token) >= _MAX_TOKEN_BYTES:
                break
            token += byte.strip()
        if not token:
            raise ValueError("unexpected end of file")
        return token.decode()

    def expect_token(self, expected_token: str) -> None:
        """Consume the next token, and raise ValueError unless it is `expected_token`."""
        token = self.read_token()
        if token != expected_token:
            raise ValueError(f"expected {expected_token}, got {token!r}")

    def read_integer(self) -> int:
        """Return the next 32-bit integer."""
        if not self.is_binary:
            return int(self.read_token())
        byte_count, value = struct.unpack("<bi", self._file.read(5))
        if byte_count != 4:
            raise ValueError(f"expected a 4-byte value, got {byte_count} bytes")
        return value

    def read_integer_vector(self) -> list[int]:
        """Return the next length-prefixed vector of 32-bit integers. The stream must be binary."""
        length = self.read_integer()
        if not 0 <= length < _MAX_PHONES:
            raise ValueError(f"invalid vector length {length}")
        return list(struct.unpack(f"<{length}i", self._file.read(4 * length)))


def read_transition_model(rxfilename: str) -> KaldiTransitionModel:
    """Read the transition model from the text or binary Kaldi model `rxfilename`.

    Raises:
        HybridError: The input doesn't start with a valid transition model.
    """
    with open_input(rxfilename) as file:
        try:
            return _parse_transition_model(_TokenReader(file))
        except ValueError, LookupError, OverflowError, struct.error:
            raise HybridError(
                f"{rxfilename}: the file is not a Kaldi model, or is truncated or corrupt. Use a final.mdl."
            ) from None


def _parse_transition_model(reader: _TokenReader) -> KaldiTransitionModel:
    reader.expect_token("<TransitionModel>")
    reader.expect_token("<Topology>")
    topology = _read_binary_topology(reader) if reader.is_binary else _read_text_topology(reader)
    tuples = _read_tuples(reader)
    # Tuples share topology entries, so a small file could define more ids than fit in memory.
    transition_id_count = sum(len(topology[phone][hmm_state]) for phone, hmm_state, *_ in tuples)
    if not 0 < transition_id_count <= _MAX_TRANSITION_IDS:
        raise ValueError(f"invalid number of transition ids: {transition_id_count}")

    rows = [(-1, 0, 0, False, False)]
    for phone, hmm_state, forward_pdf, self_loop_pdf in tuples:
        state_count = len(topology[phone])
        for destination in topology[phone][hmm_state]:
            if not 0 <= destination < state_count:
                raise ValueError(f"phone {phone} has no HMM state {destination}")
            is_self_loop = destination == hmm_state
            pdf = self_loop_pdf if is_self_loop else forward_pdf
            rows.append((pdf, phone, hmm_state, is_self_loop, destination == state_count - 1))
    pdfs, phones, hmm_states, self_loop_flags, final_flags = np.array(rows, np.int32).T.copy()
    return KaldiTransitionModel(pdfs, phones, hmm_states, self_loop_flags > 0, final_flags > 0)


def _read_tuples(reader: _TokenReader) -> list[tuple[int, int, int, int]]:
    """Read the (phone, hmm_state, forward_pdf, self_loop_pdf) tuple of each transition state."""
    opening_tag = reader.read_token()
    if opening_tag not in ("<Triples>", "<Tuples>"):
        raise ValueError(f"expected <Triples> or <Tuples>, got {opening_tag!r}")
    tuples = []
    for _ in range(reader.read_integer()):
        phone = reader.read_integer()
        hmm_state = reader.read_integer()
        forward_pdf = reader.read_integer()
        self_loop_pdf = reader.read_integer() if opening_tag == "<Tuples>" else forward_pdf
        if min(hmm_state, forward_pdf, self_loop_pdf) < 0 or not 0 < phone < _MAX_PHONES:
            raise ValueError(f"invalid tuple {(phone, hmm_state, forward_pdf, self_loop_pdf)}")
        tuples.append((phone, hmm_state, forward_pdf, self_loop_pdf))
    reader.expect_token(opening_tag.replace("<", "</"))
    return tuples


def _read_binary_topology(reader: _TokenReader) -> KaldiTopology:
    phones = reader.read_integer_vector()
    phone_to_entry = reader.read_integer_vector()
    entry_count = reader.read_integer()
    pdf_classes_per_state = 1
    if entry_count == -1:  # marks a topology with separate self-loop pdf classes
        entry_count = reader.read_integer()
        pdf_classes_per_state = 2

    def read_destinations() -> list[int]:
        for _ in range(pdf_classes_per_state):
            reader.read_integer()
        destinations = []
        for _ in range(reader.read_integer()):
            destinations.append(reader.read_integer())
            reader.read_integer()  # skips the probability, a float32
        return destinations

    # This is a dict because a list would accept the index -1 of a phone that has no entry.
    entries = {
        index: [read_destinations() for _ in range(reader.read_integer())] for index in range(entry_count)
    }
    reader.expect_token("</Topology>")
    return {phone: entries[phone_to_entry[phone]] for phone in phones}


def _read_text_topology(reader: _TokenReader) -> KaldiTopology:
    topology: KaldiTopology = {}
    destinations_by_state: list[list[int]] = []
    for token in iter(reader.read_token, "</Topology>"):
        if token == "<ForPhones>":
            destinations_by_state = []
            for phone in iter(reader.read_token, "</ForPhones>"):
                topology[int(phone)] = destinations_by_state
        elif token == "<State>":
            destinations_by_state.append([])
        elif token == "<Transition>":
            destinations_by_state[-1].append(reader.read_integer())
    return topology
