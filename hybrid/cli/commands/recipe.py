"""The checks and queries that egs/run.sh delegates to the library."""

import re
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError, HybridError
from hybrid.core.hashing import hash_file
from hybrid.core.serialization import load_header
from hybrid.nnet.losses.registry import CRITERIA

# The directories that a recipe writes under data/.
_RESERVED_DATA_NAME = re.compile(
    r"train|dev|dev_part|local|lm|lm_big|lang|lang_prons|lang_test|lang_(char|subword).*"
)
_TAG_PATTERN = re.compile(r"[A-Za-z0-9_.-]+")


def check_recipe_options(
    *,
    tag: Annotated[str | None, "the recipe's --tag"] = None,
    criteria: Annotated[str, "the recipe's --criteria"] = "lfmmi",
    transfer: Annotated[Path | None, "the recipe's --transfer"] = None,
    test_sets: Annotated[str, "the names of the test sets, separated by spaces"] = "",
) -> None:
    """Raise HybridError if `tag`, `criteria`, `transfer` or a name in `test_sets` is invalid or in use."""
    if not criteria.split() or not CRITERIA.keys() >= set(criteria.split()):
        raise HybridError(f"--criteria is '{criteria}'. Use any of: {' '.join(CRITERIA)}.")
    if tag is not None:
        _check_tag(tag)
    if transfer and not (transfer / "network.safetensors").is_file():
        raise HybridError(f"--transfer is {transfer}, which has no network.safetensors. Give a torch model.")
    names = test_sets.split()
    for name in names:
        if _RESERVED_DATA_NAME.fullmatch(name) or names.count(name) > 1:
            raise HybridError(
                f"the test set name '{name}' is in use. Give each test set a unique one, as --test NAME=DIR."
            )


def _check_tag(tag: str) -> None:
    if not _TAG_PATTERN.fullmatch(tag):
        raise HybridError(f"--tag is '{tag}'. Use letters, digits, '_', '.' and '-'.")
    suffix = tag.rpartition("_")[2]
    if suffix in (*CRITERIA, "ali"):
        raise HybridError(f"--tag is '{tag}', but stage 8 reserves the suffix '{suffix}'. Use another tag.")


def check_network(
    network_directory: Path,
    *,
    encoder: Annotated[str | None, "the encoder that it must have"] = None,
    pretrained: Annotated[bool, "it must read a pretrained encoder's features"] = False,
    transferred: Annotated[bool, "it must have been initialized with --transfer"] = False,
) -> None:
    """Raise FileError unless `network_directory` matches `encoder`, `pretrained` and `transferred`."""
    if not (network_directory / "network.json").exists():
        raise FileError(network_directory, None, "there is no network. Check --tag, or start from --stage 7.")
    provenance = load_header(network_directory / "model.json")["provenance"]
    if encoder and load_header(network_directory / "network.json")["encoder"] != encoder:
        problem = f"has no {encoder} encoder"
    elif pretrained and not provenance["pretrained"]:
        problem = "reads no pretrained encoder"
    elif transferred and not provenance["transferred"]:
        problem = "wasn't transferred"
    else:
        return
    remedy = "Start from --stage 7, with a --tag to keep the old network."
    raise FileError(network_directory, None, f"this network {problem}. {remedy}")


def print_graph_model(model_directory: Path, gmm_directory: Path) -> None:
    """Print `gmm_directory` if `model_directory` has the same transition model, else `model_directory`."""
    model_digest = hash_file(model_directory / "hmm.safetensors")
    gmm_digest = hash_file(gmm_directory / "hmm.safetensors")
    print(gmm_directory if model_digest == gmm_digest else model_directory)


def print_criteria() -> None:
    """Print the names that `--criteria` accepts, separated by spaces."""
    print(*CRITERIA)
