"""How much the gateway takes, and its refusal of more."""

from dataclasses import dataclass

from peerfuse.errors import PeerfuseError

MEBIBYTE = 1 << 20
BODIES_HELD = 16  # all the requests under way may weigh as much as this many of the largest
BODY_SECONDS = 30.0  # for a body to arrive
BYTES_A_CELL = 2  # the fewest in which a cell can be written


class Refusal(PeerfuseError):
    """Ends a request with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Limits:
    body: int = 8 * MEBIBYTE
    rows: int = 10_000
    queue: int = 512

    def check_body(self, size: int) -> None:
        if size > self.body:
            raise Refusal(
                413, f"the body is over the limit of {self.body // MEBIBYTE} MiB; send less, or raise --max-body"
            )

    def check_table(self, rows: int, columns: int = 1) -> None:
        """Cells that are left out cost memory too, so a table may have no more than a body could spell out."""
        if rows > self.rows:
            raise Refusal(413, f"there are over the limit of {self.rows:,} rows; send fewer, or raise --max-rows")
        if rows * columns > (most := self.body // BYTES_A_CELL):
            raise Refusal(413, f"the rows have over the limit of {most:,} cells; send fewer, or raise --max-body")
