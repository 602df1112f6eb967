"""Surrogates that are linear in features of a row: kernel, linear and neural; and COLBI."""
