"""What a Python caller would write, against the package that openapi-python-client makes."""

import io
import json
import sys

from generated import Client, models
from generated.api.analyses import get_analysis, predict
from generated.api.datasets import create_dataset
from generated.api.fits import create_fit, get_fit
from generated.api.results import get_draws_file, get_report
from generated.types import File

client = Client(sys.argv[1], httpx_args={"trust_env": False})
growth = b"dose,growth\n0,4.1\n0,5.0\n1,6.2\n1,5.6\n2,7.9\n2,7.1\n3,8.4\n3,9.6\n"

dataset = create_dataset.sync(client=client, body=File(io.BytesIO(growth)))
body = models.FitRequest("growth ~ dose", dataset_id=dataset.id, sampler=models.SamplerSpec(draws=500))
fit = create_fit.sync(client=client, body=body, prefer="wait=60")
again = create_fit.sync(
    client=client, body=models.FitRequest.from_dict(fit.request.to_dict()), prefer="wait=60"
)

made = predict.sync(fit.id, client=client, body=models.PredictionRequest.from_dict({"data": {"dose": [2]}}))
analysis = get_analysis.sync(made.id, client=client)
assert isinstance(analysis, models.PredictionJob)

parquet = get_draws_file.sync(fit.id, client=client, format_=models.GetDrawsFileFormat.PARQUET)
assert parquet.payload.read().startswith(b"PAR1")
assert "growth ~ dose" in get_report.sync(fit.id, client=client)
assert get_fit.sync("absent", client=client).status == 404

refusal = create_fit.sync(client=client, body=models.FitRequest("growth ~ dosage", dataset_id=dataset.id))
found = {
    "formula": fit.request.formula,
    "slopes": [job.result.parameters[1].mean for job in (fit, again)],
    "predicted": analysis.result.mean[0],
    "refusal": refusal.status,
}
print(json.dumps(found))
