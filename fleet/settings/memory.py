"""`[memory]`."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from fleet.settings.section import Section


class Memory(Section):
    enabled: bool = False
    # Set: search by vectors from `/embeddings`. Unset: by keywords.
    embedding_model: str | None = None
    # A name under `[endpoints]`. Unset: the default endpoint.
    endpoint: str | None = None
    # The cosine below which an item is not relevant. It depends on the model.
    min_similarity: Annotated[float, Field(ge=0, le=1)] = 0.4
    recall_items: Annotated[int, Field(ge=1, le=100)] = 5
    recall_tokens: NonNegativeInt = 800
