"""Verma et al.'s ways of training one model on every site's rows."""
