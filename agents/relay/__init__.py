"""A neutral host that carries the links of parties that can only dial out."""
