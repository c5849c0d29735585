"""Types and defaults of options that several methods take."""

from typing import Annotated

from msgspec import Meta

Amount = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]

MPNET = "sentence-transformers/all-mpnet-base-v2"
