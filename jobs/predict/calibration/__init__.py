"""A calibration's file, and applying it to a prediction."""
