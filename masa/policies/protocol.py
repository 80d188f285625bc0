"""The messages that pass between `HttpPolicy` and a server. docs/http.md describes them."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, ValidationError

MAX_REQUEST_BYTES = 16 * 2**20

_Whole = Annotated[int, Field(ge=0, le=2**62)]


class _Message(BaseModel):
    # Strict, so that "2" is not taken for 2. Unknown fields are ignored, so that either side may add some.
    model_config = ConfigDict(strict=True)


class Description(_Message):
    """The reply to GET."""

    protocol: Literal[1]
    sampled: bool | None = None
    agents: list[str] | None = None
    spaces: list[dict[str, Any]] | None = None
    max_request_bytes: PositiveInt = MAX_REQUEST_BYTES


class Request(_Message):
    """The body of a POST. Every list but `agents` has one entry for each world."""

    protocol: Literal[1]
    agents: list[str] = Field(min_length=1)
    observations: dict[str, list[list[FiniteFloat]]]
    masks: dict[str, list[list[bool]]] = {}
    alive: dict[str, list[bool]] = {}
    memory: list[Any] | None = None
    seeds: list[_Whole] = Field(min_length=1)
    steps: list[_Whole]
    stream: _Whole = 0


class Reply(_Message):
    """The reply to a POST."""

    actions: dict[str, list[Any]]
    memory: list[Any] | None = None


M = TypeVar("M", bound=_Message)


def parse(kind: type[M], body: bytes) -> M:
    """Read a message, or raise a ValueError that names its first fault."""
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the body"
        found = "" if fault["type"] == "missing" else f"; got {fault['input']!r:.100}"
        raise ValueError(f"In {place}: {fault['msg']}{found}.") from None
