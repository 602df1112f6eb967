"""One site's part of each model's likelihood. These are plain arithmetic, and know nothing of sums."""
