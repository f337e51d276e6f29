"""What the user chooses. Saved with the model."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from privatizer.errors import InputError

CONFIDENCE = 0.95
LEARNING_SHARE = 0.6
"""The share of the tested records that attackers train on. They are scored on the rest."""


class Settings(BaseModel):
    """See `Privatizer` for the meaning of each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: str = "code"
    max_leak: Annotated[float, Field(gt=0, lt=1)] = 0.05
    retain: Annotated[float, Field(ge=0)] = 0.0
    same_space: bool = False
    width: Annotated[int, Field(ge=1)] | None = None
    image_size: Annotated[int, Field(ge=16, le=512)] | None = None
    weight: Annotated[float, Field(ge=0)] | None = None
    nats: Annotated[float, Field(ge=0)] | None = None
    epochs: Annotated[int, Field(ge=1)] | None = None
    class_weights: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @classmethod
    def checked(cls, **values: Any) -> "Settings":
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f"{option(str(first['loc'][0]))} cannot be {first['input']!r}. {first['msg']}."
            ) from error


def option(setting: str) -> str:
    """A setting as the command line spells it."""
    return "--" + setting.replace("_", "-")
