"""Work that the first request would otherwise pay for: lazy imports, the grammar, and compiling SQL."""

from contextlib import suppress

import orjson
import pydantic_core

from postfit_api.context import Service
from postfit_api.json_body.documents import read_request
from postfit_api.requests import EXAMPLE_FIT, FitRequest
from postfit_core import jobs
from postfit_core.datasets import NewDataset
from postfit_core.job_states import FITS, Kind, Lane
from postfit_core.limits import ServiceLimits
from postfit_core.problems import ServiceError
from postfit_core.tables import new_id
from postfit_engine.admission import check_fit


def rehearse_a_fit(service: Service) -> None:
    """Takes the steps of a POST, and stores nothing."""
    limits = ServiceLimits()
    fields = read_request(orjson.dumps(EXAMPLE_FIT), limits)
    body, table = FitRequest.model_validate(fields), fields["data"]
    check_fit(body, table.schema, table.num_rows, limits)
    inline = NewDataset("", table, inline=True)
    job = jobs.NewJob(
        new_id(), "", Kind.FIT, Lane.QUICK, pydantic_core.to_json(body), "", None, dataset=inline
    )
    with suppress(ServiceError):
        jobs.submit(service.db, job, most_queued=0)  # Refused at its last step, and rolled back.
    with suppress(ServiceError):
        jobs.get(service.db, "", job.id, FITS)
