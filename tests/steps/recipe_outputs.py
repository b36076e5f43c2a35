"""Helpers that read and reuse the outputs of the `recipe` fixture and of single commands."""

import json

from safetensors.numpy import load_file

from hybrid.core.array_archive import ArrayArchive
from hybrid.model.model_directory import copy_model_files

NO_VTLP_OR_SPEC_AUGMENT = ("--warp", 0, "--masked-bins", 0, "--masked-frames", 0)


def read_json(path):
    return json.loads(path.read_text())


def read_result(decode_directory):
    return read_json(decode_directory / "result.json")


def read_error_count(decode_directory):
    return read_result(decode_directory)["score"]["errors"]


def read_weights(model_directory):
    return load_file(model_directory / "network.safetensors")


def read_alignments(alignment_directory):
    """Return the transition ids of each utterance, by utterance id."""
    archive = ArrayArchive(alignment_directory, "alignments")
    return dict(zip(archive.lengths, archive.read(archive.lengths), strict=True))


def count_word_errors(run_hybrid, model_directory, data_directory, work_directory):
    """Decode into the subdirectory "MODEL on DATA" of `work_directory`, and return the word error count."""
    decode_directory = work_directory / f"{model_directory.name} on {data_directory.name}"
    run_hybrid("decode", model_directory, data_directory, decode_directory)
    return read_error_count(decode_directory)


def copy_system(recipe, system_name, output_directory):
    """Copy a system of the recipe to `output_directory` with its graph, or else with the graph of tri3."""
    system_directory = recipe.work / "exp" / system_name
    graph_directory = system_directory / "graph"
    if not graph_directory.exists():
        graph_directory = recipe.work / "exp/tri3/graph"
    copy_model_files(system_directory, output_directory)
    copy_model_files(graph_directory, output_directory / "graph")
    return output_directory
