"""Pydantic models that the WebSocket and HTTP requests share."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, model_validator

BoundedString = Annotated[str, Field(max_length=200)]


class StrictModel(BaseModel):
    """A JSON object that rejects unknown keys, so that a misspelled setting is never ignored."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        """Raise an error that lists the valid keys, which pydantic's `extra="forbid"` does not."""
        if isinstance(value, dict):
            for key in value:
                if key not in cls.model_fields:
                    valid_keys = ", ".join(sorted(cls.model_fields))
                    raise ValueError(f"unknown key '{key:.40}'. The valid keys are {valid_keys}")
        return value


class BiasingConfig(StrictModel):
    """A request's contextual biasing. The fields are the parameters of `Recognizer.with_phrases`."""

    phrases: list[BoundedString] = []
    pronunciations: dict[BoundedString, BoundedString] = {}
    boost: float | None = None
    only: bool = False
