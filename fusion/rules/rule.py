"""The name that swarm files check a rule by."""

from peerfuse.fusion.rules.table import RuleName

Rule = RuleName
