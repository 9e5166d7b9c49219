"""Parameters that several routes share."""

from typing import Annotated

from fastapi import Path, Query
from pydantic import AfterValidator

from offscript_consumers.formats.fields import storable

Name = Annotated[str, AfterValidator(storable)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Before = Annotated[int | None, Query(ge=0, lt=2**63, description="Only ids below this one: the next page.")]
Number = Annotated[int, Path(ge=0, lt=2**63)]
Time = Annotated[str | None, Query(description="A date and time, an epoch, or an age such as 6h or 7d.")]
