"""receipt-gap fix: search for changes to one case, and confirm the best on fresh seeds.

`design_moves.py` and `retry_moves.py` list what may change, `ranking.py` orders the candidates, and
`search.py` looks among them. `advice.py` picks the finalists, `answer.py` confirms them, and
`wording.py` describes them.
"""
