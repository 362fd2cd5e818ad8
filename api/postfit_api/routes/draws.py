"""A fit's draws, whole or by parameter."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from postfit_api.context import FinishedFit
from postfit_api.responses import Draws
from postfit_core.fits import StoredFit
from postfit_core.problems import Invalid
from postfit_engine.fitted import FittedModel

router = APIRouter(tags=["Results"])


@router.get("/fits/{fit_id}/draws", response_model=Draws)
def get_draws(
    fit: FinishedFit,
    parameters: Annotated[
        list[Annotated[str, Query(max_length=10_000)]] | None,
        Query(
            description="Names, repeated or separated by commas; by default all. A group term such as "
            "`Intercept|school` stands for all its levels."
        ),
    ] = None,
    format: Annotated[Literal["json"], Query(description="ArviZ opens `netcdf`.")] = "json",
) -> Response:
    """The posterior draws, streamed."""
    positions = _positions(fit.model, [text for text in parameters or () if text])
    return StreamingResponse(_as_json(fit, positions), media_type="application/json")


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


def _as_json(fit: StoredFit, positions: Sequence[int]) -> Iterator[bytes]:
    opening = b'{"draws":{'
    for batch, draws in fit.draws_in_batches(positions):
        by_name = {fit.model.names[position]: chains for position, chains in zip(batch, draws, strict=True)}
        yield opening + orjson.dumps(by_name, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        opening = b","
    yield b"}}"
