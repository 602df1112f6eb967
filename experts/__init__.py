"""Black boxes behind one small contract, and the sites that hold them."""

import os

# These libraries call home unless told not to before they are imported, and a user's model may import them first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
