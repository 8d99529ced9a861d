"""A section of the settings that names a class in `_target_`, with the arguments of its constructor."""

import inspect
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field

from gipl.config.fields import Frozen, Text
from gipl.config.plugins import import_class, is_ours, source_digest
from gipl.errors import UserError, first_line


def _dotted_name(target: str) -> str:
    if "." not in target or not all(part.isidentifier() for part in target.split(".")):
        raise ValueError("It should be a class with its module, as in my_module.MyClass")
    return target


Target = Annotated[str, AfterValidator(_dotted_name)]
_SOURCE_AT_FIRST_USE: dict[type, str | None] = {}  # reloading a module makes new classes


class Component(Frozen):
    """Keys that are no field of the section are the class's own settings, and its constructor must take them all.

    The section's fields are gipl's settings. Each is passed only if the constructor has a parameter of that name.
    """

    model_config = ConfigDict(extra="allow")

    name: Text | None = None
    target: Target = Field(alias="_target_")
    source: str | None = Field(None, alias="_source_")  # filled in with the `source_digest` of the target

    @property
    def own_settings(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def bare(self) -> "Component":
        """The class and its own settings, without the section's name and fields."""
        return Component.model_validate({**self.own_settings, "_target_": self.target, "_source_": self.source})

    def only(self, *fields: str) -> Self:
        """The class and its own settings, with these fields. The other fields go back to their defaults."""
        kept = {field: getattr(self, field) for field in fields}
        return self.model_validate(self.bare.model_dump(by_alias=True) | kept)

    def load(self, base: type = object) -> type:
        """Import the class, and check that it is the one that was planned with and that it takes its settings."""
        found = import_class(self.target, base)
        if self.source and _SOURCE_AT_FIRST_USE.setdefault(found, source_digest(self.target)) != self.source:
            raise UserError(
                f"The file of {self.target} changed after Python imported it, or after the run was queued. "
                "Run the command again or, in a notebook, reload its module."
            )
        try:
            inspect.signature(found).bind_partial(**self.own_settings)
        except TypeError as error:
            raise UserError(f"{self.target} {error}. Make its settings match its constructor.") from error
        return found

    def build(self, base: type, *arguments: Any, **context: Any) -> Any:
        """An instance of the class. `context` holds more values that are passed if the constructor names them."""
        found = self.load(base)
        signature = inspect.signature(found)
        fields = {field: getattr(self, field) for field in type(self).model_fields.keys() - Component.model_fields}
        named = {name: value for name, value in (fields | context).items() if name in signature.parameters}
        try:
            return found(*arguments, **named | self.own_settings)
        except (TypeError, ValueError, ModuleNotFoundError) as error:  # Lightning's loggers seek their library only now
            if is_ours(self.target) and not isinstance(error, TypeError):
                raise
            raise UserError(f"{self.target} cannot be built ({first_line(error)}). Check its settings.") from error
