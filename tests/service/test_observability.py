"""Logs and metrics."""

from prometheus_client.parser import text_string_to_metric_families

from harness.calls import ENDLESS_FIT, SMALL_FIT, WAIT, fit, start, succeeded
from harness.processes import eventually


def test_a_request_id_leads_from_the_answer_to_the_workers_log(keyed, api):
    job = succeeded(api, "/fits", SMALL_FIT, **{"X-Request-ID": "order-17"})
    for message in ("request", "job started", "job succeeded"):
        eventually(lambda message=message: keyed.logged(message, request_id="order-17", job_id=job["id"]))
    assert api.get("/fits", headers={"X-Request-ID": 'not "an" id'}).headers["x-request-id"].isalnum()


def scrape(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_what_happened(api):
    before = scrape(api)
    api.delete(f"/fits/{fit(api)['id']}")
    api.post("/fits", json=SMALL_FIT | {"formula": "y ~ log(x1)"}, headers=WAIT)
    start(api), start(api), api.post("/fits", json=ENDLESS_FIT)
    after = scrape(api)

    def grown(*key):
        return after[key] - before[key]

    assert grown("postfit_jobs_ended_total", "fit", "succeeded") == 1
    assert grown("postfit_jobs_ended_total", "fit", "failed") == 1
    assert (
        grown("postfit_job_wait_seconds_count", "fit") == grown("postfit_job_run_seconds_count", "fit") == 2
    )
    assert grown("postfit_job_run_seconds_sum", "fit") > 0
    assert (after["postfit_queue_depth", "main"], after["postfit_jobs_running", "main"]) == (1, 2)
    assert after["postfit_worker_slots", "main"] == 2
    assert after["postfit_request_seconds_count", "/fits", "201"] >= 2
