"""`gpoe`: the product with powers that add up to one. Its peak is that of `poe`, and the variance is n/Σw."""

from peerfuse._types import Array
from peerfuse.fusion.rules.poe import ProductOfExperts


class GeneralisedProduct(ProductOfExperts):
    name = "gpoe"
    tempered = True
    doubts_claims = True

    def read_numbers(self, total: Array, voters: Array) -> tuple[Array, Array]:
        mean, variance = super().read_numbers(total, voters)
        return mean, variance * voters

    def read_classes(self, total: Array) -> Array:
        return super().read_classes(total / total[0])
