"""Steps that export to Kaldi, k2, ONNX and torch.export, and import Kaldi features and alignments."""
