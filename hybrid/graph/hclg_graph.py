"""Building, saving and loading HCLG together with the lang, LM and transition model that it comes from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hybrid.core.errors import FileError, HybridError
from hybrid.core.serialization import load_header, save_header
from hybrid.graph.biasing_subgraph import load_entry_arcs, save_entry_arcs
from hybrid.graph.decoding_graph import DecodingGraph, compile_graph, load_graph_arrays, save_graph_arrays
from hybrid.graph.fst import Fst
from hybrid.graph.hclg import compose_hclg_with_entry_arcs, compose_lg
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation, read_lexicon, require_known_phones
from hybrid.lang.lm_vocabulary import match_lm_case
from hybrid.lang.phones import SILENCE, SPOKEN_NOISE, PhoneSet
from hybrid.lang.tokenizer import insert_blanks
from hybrid.lm.loader import load_lm
from hybrid.lm.ngram import NgramModel

GRAPH_DIRECTORY = "graph"

type LexiconSource = str | Path | Sequence[Pronunciation]
type LmSource = str | Path | NgramModel


@dataclass(frozen=True, eq=False)
class HclgGraph:
    """A decoding graph with everything that it was compiled from.

    Attributes:
        graph: The arcs, in the layout of the beam search.
        lang: The lexicon. `lang.words` maps the graph's word ids to words.
        transition_model: The HMMs, whose transition ids label the arcs.
        lm: The n-gram LM.
        score_dim: The number of columns of the score matrices that the graph decodes.
        entry_arcs: The arcs at which a biasing subgraph can be attached. Only `save` needs them.
    """

    graph: DecodingGraph = field(repr=False)
    lang: Lang = field(repr=False)
    transition_model: TransitionModel = field(repr=False)
    lm: NgramModel = field(repr=False)
    score_dim: int
    entry_arcs: np.ndarray | None = field(default=None, repr=False)

    def save(self, directory: str | Path) -> None:
        """Write the graph and its transition model into the new `directory`, for `load_graph`."""
        directory = Path(directory)
        if directory.exists() and any(directory.iterdir()):
            raise FileError(directory, None, "the directory is not empty. Save the graph into a new one.")
        directory.mkdir(parents=True, exist_ok=True)
        self.transition_model.save(directory)
        self.write_graph_directory(directory / GRAPH_DIRECTORY)

    def write_graph_directory(self, graph_directory: Path) -> None:
        """Write the files of a model's `graph/` directory into `graph_directory`."""
        graph_directory.mkdir(exist_ok=True)
        header: dict[str, object] = {"tree": self.transition_model.signature}
        if self.score_dim != self.transition_model.pdf_count:
            header["score_dim"] = self.score_dim
        save_header(graph_directory / "graph.json", **header)
        save_graph_arrays(graph_directory, self.graph)
        self.lang.save(graph_directory)
        self.lm.save(graph_directory)
        if self.entry_arcs is not None:
            save_entry_arcs(graph_directory, self.entry_arcs)


def build_graph(
    lexicon: LexiconSource | Lang, lm: LmSource, model: str | Path | TransitionModel
) -> HclgGraph:
    """Compile HCLG for the scores of `model`, whose columns are its pdfs.

    Args:
        lexicon: A lexicon file, its entries, or a Lang. It must use the phones of `model`.
        lm: An ARPA file, a compiled LM directory, or an n-gram model. Its words take the letter case of
            `lexicon`, and only the words in both can be decoded.
        model: A model directory, or the transition model of one or of an `LfMmiLoss`.
    """
    transition_model = model if isinstance(model, TransitionModel) else TransitionModel.load(Path(model))
    if isinstance(lexicon, Lang):
        lang = lexicon
    else:
        entries = _read_entries(lexicon, transition_model.phones)
        lang = Lang.build(entries, {}, phones=PhoneSet(transition_model.phones))
    ngram_model = match_lm_case(lm if isinstance(lm, NgramModel) else load_lm(lm), lang)
    return compile_hclg(compose_lg(lang, ngram_model), lang, ngram_model, transition_model)


def build_ctc_graph(
    lexicon: LexiconSource, lm: LmSource, tokens: Sequence[str], blank_id: int = 0
) -> HclgGraph:
    """Compile a graph for the scores of any CTC model.

    Args:
        lexicon: A lexicon file or its entries, which spell each word in `tokens`. If the model emits a word
            delimiter, each spelling includes it.
        lm: As in `build_graph`.
        tokens: The name of each column of the scores.
        blank_id: The column of the blank.
    """
    if not 0 <= blank_id < len(tokens) or len(set(tokens)) != len(tokens):
        raise HybridError(
            f"blank_id is {blank_id}, and {len(set(tokens))} of the {len(tokens)} tokens are distinct. "
            "Pass a unique name for each column, and the index of the blank among them."
        )
    # Phones are named by their column, so that no token is mistaken for SIL or SPN.
    token_to_phone = {token: str(column) for column, token in enumerate(tokens) if column != blank_id}
    entries = [
        entry._replace(phones=insert_blanks([token_to_phone[token] for token in entry.phones]))
        for entry in _read_entries(lexicon, list(token_to_phone))
    ]
    phones = PhoneSet.from_names(token_to_phone.values())
    hclg = build_graph(entries, lm, TransitionModel.from_ctc_topology(phones.names, phones.base_indices))
    columns = [blank_id if name in (SILENCE, SPOKEN_NOISE) else int(name) for name in phones.names]
    pdfs = hclg.graph.arcs["pdf"]
    pdfs[:] = np.array([*columns, -1])[pdfs]  # epsilon arcs keep the pdf -1
    return replace(hclg, score_dim=len(tokens))


def load_graph(model_directory: str | Path, graph_directory: str | Path | None = None) -> HclgGraph:
    """Load the graph of the model in `model_directory`, from `graph_directory` or else from its `graph/`."""
    transition_model = TransitionModel.load(Path(model_directory))
    directory = Path(graph_directory or Path(model_directory, GRAPH_DIRECTORY))
    score_dim = _read_graph_header(directory, transition_model).get("score_dim", transition_model.pdf_count)
    lang = Lang.load(directory)
    graph = load_graph_arrays(directory, score_dim, len(lang.words))
    entry_arcs = load_entry_arcs(directory, graph, transition_model, len(lang.words))
    return HclgGraph(graph, lang, transition_model, NgramModel.load(directory), score_dim, entry_arcs)


def load_decoding_graph(
    graph_directory: Path, transition_model: TransitionModel
) -> tuple[DecodingGraph, Lang]:
    """Load the graph and the lang in `graph_directory`, which must be compiled for `transition_model`."""
    _read_graph_header(graph_directory, transition_model)
    lang = Lang.load(graph_directory)
    return load_graph_arrays(graph_directory, transition_model.pdf_count, len(lang.words)), lang


def compile_hclg(lg: Fst, lang: Lang, lm: NgramModel, transition_model: TransitionModel) -> HclgGraph:
    """Expand `lg`, the composition of `lang` and `lm`, with the HMMs of `transition_model`."""
    require_same_phones(transition_model, lang)
    hclg, entry_arcs = compose_hclg_with_entry_arcs(lg, transition_model)
    graph = compile_graph(hclg, transition_model.transition_id_to_pdf)
    return HclgGraph(graph, lang, transition_model, lm, transition_model.pdf_count, entry_arcs)


def require_same_phones(transition_model: TransitionModel, lang: Lang) -> None:
    """Raise `HybridError` unless `transition_model` and `lang` have the same phone set."""
    if transition_model.phones != lang.phones.names:
        differing_phones = sorted(set(transition_model.phones) ^ set(lang.phones.names))
        raise HybridError(
            f"the model and the lang differ in their phones ({' '.join(differing_phones[:10])}). "
            "Use the lang that the model was trained with."
        )


def _read_entries(lexicon: LexiconSource, phone_names: Sequence[str]) -> list[Pronunciation]:
    """Return the entries of `lexicon`, all of whose phones must be in `phone_names`."""
    entries = read_lexicon(Path(lexicon)) if isinstance(lexicon, str | Path) else list(lexicon)
    require_known_phones(entries, phone_names)
    return entries


def _read_graph_header(graph_directory: Path, transition_model: TransitionModel) -> dict:
    """Return graph.json of `graph_directory`, which must be compiled for `transition_model`."""
    if not (graph_directory / "graph.json").exists():
        message = "graph.json is missing. Compile a graph with 'hybrid graph' or utils/mkgraph.sh."
        raise FileError(graph_directory, None, message)
    header = load_header(graph_directory / "graph.json")
    if header["tree"] != transition_model.signature:
        message = "the graph was compiled for another model's tree. Compile it again for this model."
        raise FileError(graph_directory, None, message)
    return header
