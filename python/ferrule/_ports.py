"""A model's inputs and outputs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Port:
    """An input or output, as the model declares it.

    Attributes:
        name: Its key in the dicts that `Plan.run` takes and returns.
        type: "f32", "i64", "string", "sequence" and so on; None if the model does not say.
        shape: An extent that varies is its symbol, or None. None if the model does not give the rank.
        optional: Whether a run may leave this input out.
    """

    name: str
    type: str | None
    shape: tuple[int | str | None, ...] | None
    optional: bool

    def __str__(self) -> str:
        extents = ",".join("?" if extent is None else str(extent) for extent in self.shape or ())
        return f"{self.name}: {self.type or '?'}" + ("" if self.shape is None else f"[{extents}]")
