"""Networks for deployment: ONNX and torch.export, INT8 quantization and structured pruning."""
