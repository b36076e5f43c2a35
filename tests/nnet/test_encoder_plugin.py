import numpy as np
import pytest

from hybrid.core.errors import HybridError
from hybrid.execution.device_options import DeviceOptions
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.encoder_plugin import TRUSTED_ENCODERS_VARIABLE
from tests.nnet.small_models import compute_scores, make_acoustic_model

PLUGIN_SOURCE = """
import torch

class Net(torch.nn.Linear):
    def __init__(self, inputs, options):
        super().__init__(inputs, 9)
"""


def test_encoder_plugin_loads_only_if_environment_lists_it(tmp_path, monkeypatch):
    (tmp_path / "linear_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv(TRUSTED_ENCODERS_VARIABLE, "linear_plugin:Net")
    model = make_acoustic_model("linear_plugin:Net")
    model.save(tmp_path)
    loaded_model = TorchAcousticModel.load(tmp_path, DeviceOptions("cpu", "fp32"))
    np.testing.assert_array_equal(compute_scores(loaded_model), compute_scores(model))

    monkeypatch.delenv(TRUSTED_ENCODERS_VARIABLE)
    with pytest.raises(HybridError, match="untrusted plugin"):
        TorchAcousticModel.load(tmp_path, DeviceOptions())
