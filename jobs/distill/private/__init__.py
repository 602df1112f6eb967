"""A forest with differential privacy.

The guarantee rests on what a site runs: `job.py`, with the `requests.py` that it accepts, `rows.py`,
`tallies.py` and `fusion/budget/`. The rest runs at the asker, and sees only what is public or noisy.
"""
