"""Failures of lattice integration. Each message is a clause that completes a sentence about the posterior."""


class IntegrationError(Exception):
    """The integral could not be computed to the required accuracy."""


class NotIntegrableError(IntegrationError):
    """The density has no finite integral, or has much of its mass beyond the range of floating point."""

    def __init__(self) -> None:
        super().__init__("its density does not decay, or falls too slowly for floating point to cover its mass")


class PlateauError(NotIntegrableError):
    """The density is constant or increasing out to the most distant points evaluated."""
