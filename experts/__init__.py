"""Black boxes behind one small contract, and the sites that hold them."""

import os

# onnxruntime reads this when it is imported, and a user's model may import it before we do.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
