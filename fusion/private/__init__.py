"""A forest with differential privacy.

The guarantee rests on what a site runs: `release.py`, with the `requests.py` that it accepts, `reading.py`,
`tallies.py`, `gaussian.py` and `ledger.py`. The rest runs at the asker, and sees only what is public or noisy.
"""
