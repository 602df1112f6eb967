"""ONNX graphs: running one, making one of a site's model, and running another site's safely."""
