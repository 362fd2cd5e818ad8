"""A fit's draws, whole or by parameter."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from postfit_api.context import FinishedFit
from postfit_api.exports.formats import FORMATS, FormatName
from postfit_api.responses import Draws
from postfit_core.problems import Invalid
from postfit_engine.fitted import FittedModel

router = APIRouter(tags=["Results"])
_FILE_TYPES = {
    entry.media_type: {"schema": {"type": "string", "format": "binary"}}
    for entry in FORMATS.values()
    if entry.suffix
}


@router.get("/fits/{fit_id}/draws", response_model=Draws, responses={200: {"content": _FILE_TYPES}})
def get_draws(
    fit: FinishedFit,
    parameters: Annotated[
        list[Annotated[str, Query(max_length=10_000)]] | None,
        Query(
            description="Names, repeated or separated by commas; by default all. A group term such as "
            "`Intercept|school` stands for all its levels."
        ),
    ] = None,
    format: Annotated[FormatName, Query(description="ArviZ opens `netcdf`.")] = "json",
) -> Response:
    """The posterior draws, streamed."""
    positions = _positions(fit.model, [text for text in parameters or () if text])
    write, media_type, suffix = FORMATS[format]
    headers = {"Content-Disposition": f'attachment; filename="draws-{fit.id}.{suffix}"'} if suffix else None
    return StreamingResponse(write(fit, positions), media_type=media_type, headers=headers)


def _positions(model: FittedModel, asked: Sequence[str]) -> Sequence[int]:
    if not asked:
        return range(len(model.names))
    known = {block.name: range(block.start, block.start + len(block.levels)) for block in model.blocks}
    known |= {name: range(position, position + 1) for position, name in enumerate(model.names)}
    most_pieces = 1 + max(name.count(",") for name in known)
    positions: list[int] = []
    for text in asked:
        pieces = text.split(",")
        while pieces:
            # A name can hold commas itself, as `poly(x, 2)[1]` does, so the longest that fits is taken.
            for count in range(min(most_pieces, len(pieces)), 0, -1):
                if (name := ",".join(pieces[:count]).strip()) in known:
                    break
            else:
                near = get_close_matches(name[:200], list(known)[:2000], n=1)
                advice = f"Did you mean `{near[0]}`?" if near else "Its summary lists them all."
                raise Invalid(f"`parameters`: the fit has no parameter `{name:.200}`. {advice}")
            positions.extend(known[name])
            del pieces[:count]
    return list(dict.fromkeys(positions))
