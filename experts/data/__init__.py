"""A site's own tables: where they come from, and the one reading of them that every job uses."""
