"""Writing a model file as one ONNX graph."""
