"""Three banks flag fraud from a payment's memo. Each has its own TF-IDF pipeline, and its own words for it."""

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import peerfuse

MEMOS = {
    "north": {"stolen card": "fraud", "card used abroad twice": "fraud", "coffee shop": "fine", "rent": "fine"},
    "south": {"stolen wallet": "fraud", "gift cards in bulk": "fraud", "book shop": "fine", "rent paid": "fine"},
    "west": {"wallet lost": "fraud", "stolen phone": "fraud", "coffee beans": "fine", "corner shop": "fine"},
}
models = {
    bank: make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)).fit(list(memos), list(memos.values()))
    for bank, memos in MEMOS.items()
}

if __name__ == "__main__":
    with peerfuse.LocalSwarm(models) as swarm:
        print(swarm.predict(["my card was stolen", "coffee at the shop"]).to_frame())
