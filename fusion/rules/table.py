"""Every rule, and what `auto` means. A new rule is a file in this folder, and a line here."""

from typing import Annotated

from pydantic import AfterValidator

from peerfuse._features import imported, installed_plugins, with_plugins
from peerfuse.errors import InputError
from peerfuse.fusion.rules.adaptive import Adaptive
from peerfuse.fusion.rules.base import Rule, SummedRule
from peerfuse.fusion.rules.gpoe import GeneralisedProduct
from peerfuse.fusion.rules.mean import PlainAverage
from peerfuse.fusion.rules.poe import ProductOfExperts
from peerfuse.fusion.rules.robust import Robust
from peerfuse.fusion.rules.support import Support
from peerfuse.fusion.runtime.facts import Facts

AUTO = "auto"
RULES: list[Rule] = [
    ProductOfExperts(),
    GeneralisedProduct(),
    PlainAverage(),
    Support(),
    Robust(),
    Adaptive(),
]
BUILT_IN_RULES = (AUTO, *(rule.name for rule in RULES))


def find_rule(name: str) -> Rule:
    for rule in RULES:
        if rule.name == name:
            return rule
    added = imported().rule(name)
    if not isinstance(added, SummedRule) or added.name != name:
        raise InputError(f"there is no rule {name!r}; choose from {', '.join(BUILT_IN_RULES)}")
    return added


def known_rule(name: str) -> str:
    return name if name == AUTO else find_rule(name).name


def check_rule(name: str) -> str:
    """For the asker alone, which imports the plug-in of that name if there is one."""
    if name not in BUILT_IN_RULES and not imported().rule(name) and name in installed_plugins():
        with_plugins([name])
    return known_rule(name)


RuleName = Annotated[str, AfterValidator(known_rule)]


def choose_rule(name: str, facts: Facts) -> Rule:
    """The rule of that name, if these sites can use it."""
    if name == AUTO:
        name = "adaptive" if facts.adaptable else facts.task.plain_rule

    rule = find_rule(name)
    if isinstance(rule, SummedRule) and rule.needs_distance and facts.no_distance:
        rule = rule.base(facts)
        if rule.needs_distance:
            raise InputError(f"the {name} rule can't be used: {facts.no_distance}; choose another rule")
    return rule


def is_screening(name: str) -> bool:
    """Whether the rule needs every site's own ballot. `auto` never does."""
    return name != AUTO and not isinstance(find_rule(name), SummedRule)
