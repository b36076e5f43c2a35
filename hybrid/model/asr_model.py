"""The ASR model (feature pipeline, transition model, acoustic model) and the storage of its graph."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from hybrid.core.errors import FileError
from hybrid.core.serialization import load_header, save_header
from hybrid.execution.device_options import DeviceOptions
from hybrid.features.pipeline import FeaturePipeline
from hybrid.features.registry import PRETRAINED
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.tokenizer import is_token_inventory
from hybrid.model.provenance import Provenance
from hybrid.model.scoring_parameters import LatticeScoringParameters
from hybrid.nnet.onnx_acoustic_model import ONNX_HEADER_FILE, OnnxAcousticModel
from hybrid.nnet.options import SUBSAMPLED_SCORE_SCALE
from hybrid.search.acoustic_model import AcousticModel
from hybrid.search.token_passing import BeamSearchConfig

if TYPE_CHECKING:
    from hybrid.nnet.acoustic_model import TorchAcousticModel

FIRST_PASS_DIRECTORY = "si"  # a SAT model's speaker-independent first-pass model
CURVES_FILE = "curves.json"  # a network's losses after each epoch
BIG_LM_DIRECTORY = "lm_big"  # if a model has this directory, its lattices are rescored with that LM

GMM_BEAMS = BeamSearchConfig(0.0833, 13.0, 6.0, 7000, 200)
NETWORK_BEAMS = BeamSearchConfig(0.125, 15.0, 7.0, 7000, 200)
SUBSAMPLED_BEAMS = BeamSearchConfig(0.1, 15.0, 8.0, 7000, 200)


@dataclass(frozen=True)
class AsrModel:
    """A trained model that maps audio to pdf log-likelihoods. The decoding graph is stored separately.

    Attributes:
        first_pass: The speaker-independent model of a SAT system. If it is set, `acoustic_model`
            takes fMLLR features.
        scoring_parameters: The lattice scoring parameters tuned on the dev set; "readout" in model.json.
        beams: The search configuration that `scoring_parameters` were tuned with.
    """

    front_end: FeaturePipeline
    transition_model: TransitionModel
    acoustic_model: AcousticModel
    first_pass: AsrModel | None = None
    scoring_parameters: LatticeScoringParameters | None = None
    beams: BeamSearchConfig | None = None
    provenance: Provenance = Provenance()

    @property
    def family(self) -> str:
        """The model family: "gmm", "hybrid" or "end_to_end"."""
        if isinstance(self.acoustic_model, AmDiagGmm):
            return "gmm"
        return "end_to_end" if is_token_inventory(self.transition_model.phones) else "hybrid"

    @property
    def default_beams(self) -> BeamSearchConfig:
        """The tuned search configuration, or else the default for the model's family and frame rate."""
        if self.beams:
            return self.beams
        if self.transition_model.subsampling_factor != 1:
            return SUBSAMPLED_BEAMS
        return GMM_BEAMS if self.family == "gmm" else NETWORK_BEAMS

    @property
    def is_adapted(self) -> bool:
        """Whether an utterance's result depends on the other utterances of its speaker."""
        return self.first_pass is not None or self.front_end.cmvn.scope == "speaker"

    @property
    def can_stream(self) -> bool:
        """Whether the model needs only a finite right context, as online decoding requires."""
        return (
            self.front_end.can_stream
            and self.first_pass is None
            and self.acoustic_model.geometry.future is not None
        )

    @property
    def frame_shift_s(self) -> float:
        """The shift between output frames, after subsampling, in seconds."""
        return self.front_end.extractor.frame_shift_s * self.transition_model.subsampling_factor

    @property
    def score_scale(self) -> float:
        """The factor by which `acoustic_model` multiplies its log-likelihoods."""
        return 1.0 if self.transition_model.subsampling_factor == 1 else SUBSAMPLED_SCORE_SCALE

    def with_front_end(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied to the fields of `front_end`, in the first pass too."""
        first_pass = self.first_pass.with_front_end(**changes) if self.first_pass else None
        return replace(self, front_end=replace(self.front_end, **changes), first_pass=first_pass)

    def with_warps(self, warp_count: int) -> Self:
        """Return a copy that averages its scores over `warp_count` VTLP warp factors.

        GMMs and models on pretrained features are returned unchanged. So are ONNX models, whose warp
        factors are fixed at export.
        """
        if not self._supports_warping:
            return self
        acoustic_model = replace(
            cast("TorchAcousticModel", self.acoustic_model),
            warp_count=warp_count,
            has_mel_bins=self.front_end.feature_type != "spectrogram",
        )
        return replace(self, acoustic_model=acoustic_model)

    @property
    def _is_torch_model(self) -> bool:
        """Whether `acoustic_model` is a `TorchAcousticModel`, determined without importing torch."""
        return not isinstance(self.acoustic_model, AmDiagGmm | OnnxAcousticModel)

    @property
    def _supports_warping(self) -> bool:
        return self._is_torch_model and self.front_end.feature_type != PRETRAINED

    @property
    def _warp_count(self) -> int:
        return cast("TorchAcousticModel", self.acoustic_model).warp_count if self._is_torch_model else 1

    def save(self, directory: Path) -> None:
        """Write model.json and the files of every component to `directory`."""
        directory.mkdir(exist_ok=True)
        save_header(
            directory / "model.json",
            family=self.family,
            two_pass=self.first_pass is not None,
            warps=self._warp_count,
            readout=self.scoring_parameters._asdict() if self.scoring_parameters else None,
            beams=self.beams._asdict() if self.beams else None,
            provenance=self.provenance._asdict(),
        )
        self.front_end.save(directory)
        self.transition_model.save(directory)
        self.acoustic_model.save(directory)
        if self.first_pass:
            self.first_pass.save(directory / FIRST_PASS_DIRECTORY)

    @classmethod
    def load(cls, directory: Path, device: DeviceOptions = DeviceOptions()) -> Self:
        """Load the model in `directory`, with its networks on `device`."""
        header = load_model_header(directory)
        transition_model = TransitionModel.load(directory)
        acoustic_model = _load_acoustic_model(directory, header["family"], device)
        if acoustic_model.pdf_count != transition_model.pdf_count:
            raise FileError(
                directory,
                None,
                f"the tree has {transition_model.pdf_count} pdfs, but the acoustic model has "
                f"{acoustic_model.pdf_count}. Copy the whole model directory again.",
            )
        first_pass = cls.load(directory / FIRST_PASS_DIRECTORY, device) if header["two_pass"] else None
        model = cls(
            front_end=FeaturePipeline.load(directory, device),
            transition_model=transition_model,
            acoustic_model=acoustic_model,
            first_pass=first_pass,
            scoring_parameters=LatticeScoringParameters(**header["readout"]) if header["readout"] else None,
            beams=BeamSearchConfig(**header["beams"]) if header["beams"] else None,
            provenance=Provenance(**header["provenance"]),
        )
        return model.with_warps(header["warps"])


def _load_acoustic_model(directory: Path, family: str, device: DeviceOptions) -> AcousticModel:
    """Load the GMM, ONNX or PyTorch acoustic model in `directory`. Only the last imports torch."""
    if family == "gmm":
        return AmDiagGmm.load(directory)
    if (directory / ONNX_HEADER_FILE).exists():
        return OnnxAcousticModel.load(directory, device.local_device_name)
    from hybrid.nnet.acoustic_model import TorchAcousticModel

    return TorchAcousticModel.load(directory, device)


def load_model_header(model_directory: Path) -> dict[str, Any]:
    """Return the contents of model.json in `model_directory`."""
    if not (model_directory / "model.json").exists():
        raise FileError(
            model_directory, None, "model.json is missing. Specify a model directory, such as work/model."
        )
    return load_header(model_directory / "model.json")


def get_final_lm_directory(model_directory: Path) -> Path:
    """Return the rescoring LM directory of `model_directory`, or its graph directory if it has none."""
    if (model_directory / BIG_LM_DIRECTORY / "lm.json").exists():
        return model_directory / BIG_LM_DIRECTORY
    return model_directory / GRAPH_DIRECTORY


def require_three_state_topology(transition_model: TransitionModel, model_directory: Path) -> None:
    """Raise a `FileError` that names `model_directory` unless its HMMs have three states per phone."""
    if transition_model.topology != "three_state":
        raise FileError(
            model_directory,
            None,
            f"the model has the {transition_model.topology} topology, but three-state HMMs are required. "
            "Specify a model such as exp/tri3 or exp/dnn.",
        )
