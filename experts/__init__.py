"""Black boxes behind one small protocol, and the tables that they are asked about."""

import os

# onnxruntime reads this when it is imported, and a user's model may import it before we do.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
