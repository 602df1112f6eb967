"""The entries of a site's `allow`. Each feature brings its own; docs/explanation/security.md says what leaves."""

from peerfuse._features import built_in

Permission = str
PRIVATE = "private"  # a `privacy_budget` grants it, and nothing else does
PERMISSIONS = tuple(built_in().permissions)
# A deployed site's default: these neither use its rows nor move its model.
HARMLESS_JOBS = tuple(name for name, discloses in built_in().permissions.items() if discloses.by_default)
