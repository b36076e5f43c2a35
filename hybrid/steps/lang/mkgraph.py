"""The commands that build decoding graphs: `format-lm`, `mkgraph` and `graph`."""

import logging
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError, HybridError
from hybrid.corpus.special_tokens import UNKNOWN_WORD
from hybrid.corpus.text_normalization import TextNormalizer
from hybrid.execution.step_cache import run_step
from hybrid.graph.hclg import compose_lg
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY, build_graph, compile_hclg
from hybrid.graph.openfst_io import read_fst, write_fst
from hybrid.hmm.transition_model import TransitionModel
from hybrid.kaldi.dict_directory import read_pronunciations
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import require_known_phones
from hybrid.lang.lm_vocabulary import match_lm_case
from hybrid.lang.phones import SPOKEN_NOISE
from hybrid.lang.tokenizer import Tokenizer, is_token_inventory
from hybrid.lm.arpa import read_arpa
from hybrid.lm.loader import load_lm
from hybrid.lm.ngram import NgramModel
from hybrid.model.asr_model import BIG_LM_DIRECTORY, AsrModel
from hybrid.model.model_directory import list_component_directories
from hybrid.model.pronunciation_lookup import pronounce_by_rule, save_lang_g2p

log = logging.getLogger(__name__)


def format_lm(
    lang_directory: Path,
    lm_path: Annotated[Path, "an ARPA file, or a compiled LM directory"],
    output_directory: Annotated[Path, "the lang directory for decoding"],
) -> None:
    """Write the lang in `lang_directory`, the LM at `lm_path` and their LG.fst into `output_directory`."""

    def write_outputs(staging_directory: Path) -> None:
        lang = Lang.load(lang_directory)
        lm = match_lm_case(load_lm(lm_path), lang)
        lang.save(staging_directory)
        lm.save(staging_directory)
        write_fst(staging_directory / "LG.fst", compose_lg(lang, lm).to_csr())

    run_step("format_lm", output_directory, write_outputs, {"lang": lang_directory, "lm": lm_path})


def make_graph(
    lang_directory: Annotated[Path, "a lang directory written by format-lm"],
    model_directory: Path,
    output_directory: Path,
) -> None:
    """Compile HCLG into `output_directory`, from LG in `lang_directory` and the HMMs in `model_directory`."""

    def write_outputs(staging_directory: Path) -> None:
        lg_path = lang_directory / "LG.fst"
        if not lg_path.exists():
            message = "the lang directory has no LM (LG.fst is missing). Add one with utils/format_lm.sh."
            raise FileError(lang_directory, None, message)
        lang = Lang.load(lang_directory)
        lm = NgramModel.load(lang_directory)
        hclg = compile_hclg(read_fst(lg_path).to_fst(), lang, lm, TransitionModel.load(model_directory))
        hclg.write_graph_directory(staging_directory)

    run_step("mkgraph", output_directory, write_outputs, {"lang": lang_directory, "model": model_directory})


def rebuild_graph(
    model_directory: Annotated[Path, "a model directory with a graph"],
    output_directory: Annotated[Path, "the new model directory"],
    *,
    lm: Annotated[Path | None, "an ARPA file; by default the model's LM is kept"] = None,
    lexicon: Annotated[Path | None, "replaces the model's lexicon, and must use its phone set"] = None,
) -> None:
    """Copy the model in `model_directory` to `output_directory`, with a graph for a new `lm` or `lexicon`.

    The model's rescoring LM is kept unless `lm` is given.
    """
    graph_directory = model_directory / GRAPH_DIRECTORY
    big_lm_directory = model_directory / BIG_LM_DIRECTORY
    keeps_big_lm = lm is None and (big_lm_directory / "lm.json").exists()

    def write_outputs(staging_directory: Path) -> None:
        model = AsrModel.load(model_directory)
        lang = Lang.load(graph_directory)
        ngram_model = read_arpa(lm) if lm else NgramModel.load(graph_directory)
        lang = _replace_lexicon(lang, lexicon) if lexicon else _add_lm_words(lang, ngram_model)
        ngram_model = match_lm_case(ngram_model, lang)
        oov_words = [
            word for word in ngram_model.words[2:] if word not in lang.word_to_id and word != UNKNOWN_WORD
        ]
        if oov_words:
            log.warning("%d words of the LM have no pronunciation, such as %s", len(oov_words), oov_words[0])
        model.save(staging_directory)
        save_lang_g2p(lang, staging_directory)
        if keeps_big_lm:
            (staging_directory / BIG_LM_DIRECTORY).mkdir(exist_ok=True)
            big_lm = match_lm_case(NgramModel.load(big_lm_directory), lang)
            big_lm.save(staging_directory / BIG_LM_DIRECTORY)
        hclg = build_graph(lang, ngram_model, model.transition_model)
        hclg.write_graph_directory(staging_directory / GRAPH_DIRECTORY)

    inputs = {
        "model": list_component_directories(model_directory)[:2],  # the model and its graph
        "big_lm": big_lm_directory if keeps_big_lm else None,
        "lm": lm,
        "lexicon": lexicon,
    }
    run_step("graph", output_directory, write_outputs, inputs, standalone=True)


def _replace_lexicon(lang: Lang, lexicon_path: Path) -> Lang:
    """Return `lang` with the lexicon at `lexicon_path`. An end-to-end model takes only its words."""
    lexicon = read_pronunciations(lexicon_path)
    if is_token_inventory(lang.phones.names):
        placeholder_lexicon = [entry._replace(phones=(SPOKEN_NOISE,)) for entry in lexicon]
        return Tokenizer(lang.phones).make_token_lang(lang.with_lexicon(placeholder_lexicon))
    try:
        require_known_phones(lexicon, lang.phones.names)
    except HybridError as error:
        raise FileError(lexicon_path, None, str(error)) from None
    return lang.with_lexicon(lexicon)


def _add_lm_words(lang: Lang, lm: NgramModel) -> Lang:
    """Return `lang` with the OOV words of `lm` added, if its pronunciations are derived from the spelling."""
    if is_token_inventory(lang.phones.names):
        return Tokenizer(lang.phones).make_token_lang(lang, _find_oov_words(lm, lang))
    if lang.spelled:
        lexicon = lang.to_lexicon() + pronounce_by_rule(_find_oov_words(lm, lang), lang)
        return lang.with_lexicon(lexicon, spelled=True)
    return lang


def _find_oov_words(lm: NgramModel, lang: Lang) -> list[str]:
    """Return the words of `lm` that `lang` lacks in any letter case, converted to the case of `lang`."""
    normalizer = TextNormalizer(lang.words[1:])
    lm_words = lm.words[2:]  # without the sentence start and end
    return sorted({normalizer.to_default_case(word) for word in lm_words if not normalizer.find_word(word)})
