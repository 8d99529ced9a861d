"""The types that settings have, and the base class of every validated record."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_set(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(values)))


# With AS_LIST, a single name needs no brackets. With AS_SET, the order and any repeats are dropped.
AS_LIST, AS_SET = BeforeValidator(_as_list), AfterValidator(_as_set)

Count = Annotated[int, Field(ge=1, strict=True)]
Natural = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Field(min_length=1)]
Part = Literal["backbone", "text", "head"]
Parts = Annotated[tuple[Part, ...], AS_LIST, AS_SET]
# The weights that share a learning rate: a pretrained part, the new class layers, or the LoRA adapters.
Group = Part | Literal["classes", "adapters"]
Flip = Literal["horizontal", "vertical"]
Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "float32", "bfloat16", "float16", "int8"]

Record = TypeVar("Record", bound=BaseModel)


def applies(condition: str) -> Any:
    """Annotates a setting with when it applies. The text only explains the error for a setting that has no effect."""
    return Field(description=condition)


class Frozen(BaseModel):
    """A field with a default was added after the first release, and its default is how gipl behaved before.

    The values in use are in `conf/`. The default lets older files load, and a field that has its default value is left
    out of every key, so adding a setting does not make finished runs train again.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def for_key(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    def subset(self, kind: type[Record]) -> Record:
        """The fields that this record shares with `kind`, as an instance of that."""
        return kind(**{name: getattr(self, name) for name in kind.model_fields})
