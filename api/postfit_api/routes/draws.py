"""A fit's draws, whole or by parameter."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from postfit_api import openapi
from postfit_api.context import FinishedFit
from postfit_api.exports.download import Download, Pieces
from postfit_api.exports.formats import FORMATS, FormatName
from postfit_api.responses import Draws
from postfit_core.fits import StoredFit
from postfit_core.problems import Invalid
from postfit_engine.fitted import FittedModel

router = APIRouter(tags=["Results"], responses=openapi.CONFLICT)

_BYTES = "application/octet-stream"
_Parameters = Annotated[
    list[Annotated[str, Query(max_length=10_000)]] | None,
    Query(
        description="Names, repeated or separated by commas; by default all. A group term such as "
        "`Intercept|school` stands for all its levels."
    ),
]
_Format = Annotated[FormatName, Query(description="ArviZ opens `netcdf`.")]


def _documented_files(*media_types: str) -> dict[int | str, dict[str, Any]]:
    content = {media_type: {"schema": {"type": "string", "format": "binary"}} for media_type in media_types}
    return {200: {"content": content, **openapi.headers("Content-Disposition")}}


@router.get(
    "/fits/{fit_id}/draws",
    response_model=Draws,
    responses=_documented_files(*(entry.media_type for name, entry in FORMATS.items() if name != "json")),
)
def get_draws(fit: FinishedFit, parameters: _Parameters = None, format: _Format = "json") -> Response:
    """The posterior draws, streamed."""
    headers = None if format == "json" else _saved_as(fit, format)
    return Download(_write(fit, parameters, format), FORMATS[format].media_type, headers)


@router.get("/fits/{fit_id}/draws/file", response_class=Response, responses=_documented_files(_BYTES))
def get_draws_file(fit: FinishedFit, format: _Format, parameters: _Parameters = None) -> Response:
    """The same, always as plain bytes, for generated clients that know one type of answer to a call."""
    return Download(_write(fit, parameters, format), _BYTES, _saved_as(fit, format))


def _write(fit: StoredFit, parameters: list[str] | None, format: FormatName) -> Pieces:
    return FORMATS[format].write(
        fit, _positions(fit.brief_model, [text for text in parameters or () if text])
    )


def _saved_as(fit: StoredFit, format: FormatName) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="draws-{fit.id}.{FORMATS[format].suffix}"'}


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
