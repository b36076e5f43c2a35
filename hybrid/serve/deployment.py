"""Model loading, A/B traffic splitting and rollback.

A request keeps the model that it started with, even if another is deployed before it ends.
"""

import random
import tempfile
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY
from hybrid.model.asr_model import BIG_LM_DIRECTORY, FIRST_PASS_DIRECTORY, load_model_header
from hybrid.model.model_directory import copy_model_files
from hybrid.recognizer.recognizer import Recognizer
from hybrid.serve.http_errors import HttpError

_WARMUP_OOV_WORD = "hybridly"


class DeployedModel(NamedTuple):
    """A served model. `traffic_fraction` is its probability for a request that names no deployed model.

    `deploy_time` is a Unix time in seconds.
    """

    name: str
    recognizer: Recognizer
    traffic_fraction: float
    deploy_time: float


def load_recognizer_copy(model_directory: Path, recognizer_options: dict[str, Any]) -> Recognizer:
    """Load a `Recognizer` with the keywords `recognizer_options` from a temporary copy, and warm it up.

    The model's arrays are memory-mapped, so overwriting the files in `model_directory` would crash a
    server that had loaded them directly.
    """
    load_model_header(model_directory)  # validates the directory before anything is copied
    with tempfile.TemporaryDirectory() as copy_directory:
        for subdirectory in ("", GRAPH_DIRECTORY, BIG_LM_DIRECTORY, FIRST_PASS_DIRECTORY):
            copy_model_files(model_directory / subdirectory, Path(copy_directory, subdirectory))
        try:
            recognizer = Recognizer(copy_directory, **recognizer_options)
        except HybridError as error:
            raise HybridError(str(error).replace(copy_directory, str(model_directory))) from None
        recognizer.model_directory = model_directory
        _warm_up_recognizer(recognizer)
    return recognizer


def _warm_up_recognizer(recognizer: Recognizer) -> None:
    """Load the JIT kernels and the G2P model, so that the first request does not pay that latency."""
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, recognizer.rate_hz)
    stream = recognizer.stream(nbest=1)
    stream.accept(noise)
    _ = stream.partial
    stream.finish()
    recognizer.transcribe(noise, recognizer.rate_hz)
    with suppress(HybridError):  # the same error is reported to any request that has phrases
        recognizer.with_phrases([_WARMUP_OOV_WORD])


class Deployment:
    """The deployed `models` (the main model, then an optional challenger) and one level of rollback."""

    def __init__(self, recognizer: Recognizer) -> None:
        main_model = DeployedModel(_get_model_name(recognizer.model_directory), recognizer, 1.0, time.time())
        self.models: tuple[DeployedModel, ...] = (main_model,)
        self._previous_models: tuple[DeployedModel, ...] = ()

    def deploy_model(self, recognizer: Recognizer, traffic_fraction: float, name: str | None = None) -> None:
        """Deploy `recognizer` as the challenger if `traffic_fraction` is below 1, else as the only model.

        `name` defaults to the name of its model directory.
        """
        name = name or _get_model_name(recognizer.model_directory)
        self._previous_models = self.models
        if traffic_fraction < 1:
            main_model = self.models[0]._replace(traffic_fraction=1 - traffic_fraction)
            if name == main_model.name:
                name += "-challenger"
            self.models = (main_model, DeployedModel(name, recognizer, traffic_fraction, time.time()))
        else:
            self.models = (DeployedModel(name, recognizer, traffic_fraction, time.time()),)

    def roll_back(self) -> None:
        """Undo the last `deploy_model` call. Raises `HttpError` (409) if there is none to undo."""
        if not self._previous_models:
            raise HttpError(HTTPStatus.CONFLICT, "there is no previous deployment to roll back to.")
        self.models = self._previous_models
        self._previous_models = ()

    def select_model(self, requested_name: str | None) -> DeployedModel:
        """Return the model named `requested_name`. If there is none, sample one by traffic fraction."""
        for model in self.models:
            if model.name == requested_name:
                return model
        return random.choices(self.models, [model.traffic_fraction for model in self.models])[0]


def _get_model_name(model_directory: Path) -> str:
    return model_directory.resolve().name
