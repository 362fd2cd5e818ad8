"""The reports and /docs, as a browser shows them."""

import json

import numpy as np
from playwright.sync_api import expect

MARKUP = '<img src=x onerror="window.hit=1">'


def assert_well_drawn(page):
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_saved_report_stands_alone(http, job, page, tmp_path):
    random = np.random.default_rng(0)
    dose, site = random.normal(size=120), np.arange(120) % 12
    growth = 2 * dose + random.normal(size=12)[site] + random.normal(size=120)
    data = {"growth": growth.tolist(), "dose": dose.tolist(), "site": site.tolist()}
    fit = job("/fits", data=data, formula="growth ~ dose + (1 | site)", sampler={"seed": 1})
    saved = tmp_path / "report.html"
    saved.write_bytes(http.get(f"/fits/{fit['id']}/report").content)
    page.goto(saved.as_uri())

    expect(page.locator(".verdict")).to_contain_text("The fit converged")
    expect(page.locator(".verdict")).to_contain_text("Clearly positive: dose.")
    assert page.locator("figure h3").all_inner_texts() == [
        "Forest plot",
        "Predictive check",
        "Observed against fitted",
        "Shrinkage by site",
        "Intercept|site",
        "Traces and densities",
        "Autocorrelations",
    ]
    shown = page.locator("#estimates tbody tr").nth(1).locator("th, td").all_inner_texts()
    slope = fit["result"]["parameters"][1]
    assert shown[0] == "dose"
    assert abs(float(shown[1]) - slope["mean"]) <= slope["sd"] / 20
    assert_well_drawn(page)
    page.set_viewport_size({"width": 390, "height": 800})
    assert_well_drawn(page)


def test_500_parameters_stay_readable(job, page, service_url):
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 700)).round(2)
    data = {f"x{j}": column.tolist() for j, column in enumerate(x)}
    data["y"] = (x[417] + random.normal(size=700)).tolist()
    fit = job("/fits", data=data, formula="y ~ .", sampler={"seed": 1, "draws": 300})
    page.goto(f"{service_url}/fits/{fit['id']}/report")

    expect(page.locator(".verdict")).to_contain_text("Clearly positive: x417")
    assert page.locator("#estimates tbody tr").count() == 502
    assert page.evaluate("document.documentElement.scrollHeight") < 5000
    assert_well_drawn(page)


def test_users_text_stays_text(job, page, service_url):
    random = np.random.default_rng(0)
    names = [MARKUP, "</style><b>$\\frac$", "身長\x01"]
    data = {name: random.normal(size=40).tolist() for name in ["y", *names]}
    data["<i>g"] = [f"<script>{n % 5}</script>" for n in range(40)]
    fits = [
        job("/fits", data=data, formula=formula, name=MARKUP, sampler={"seed": 1})["id"]
        for formula in ("y ~ . + (1 | `<i>g`)", f"y ~ `{MARKUP}`")
    ]
    comparison = job("/comparisons", fits=fits)
    for path in (f"/fits/{fits[0]}/report", f"/analyses/{comparison['id']}/report"):
        page.goto(service_url + path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("script, b, i, img[onerror]").count() == 0
        assert_well_drawn(page)


def test_a_comparison_ranks_its_models(job, page, service_url):
    random = np.random.default_rng(0)
    x = random.normal(size=80)
    data = {"x": x.tolist(), "y": (x + random.normal(size=80)).tolist()}
    fits = [job("/fits", data=data, formula=formula)["id"] for formula in ("y ~ 1", "y ~ x")]
    comparison = job("/comparisons", fits=fits)
    page.goto(f"{service_url}/analyses/{comparison['id']}/report")

    expect(page.locator(".verdict")).to_contain_text(comparison["result"]["verdict"])
    assert page.locator("#models tbody th").all_inner_texts() == ["y ~ x", "y ~ 1"]
    assert_well_drawn(page)


def test_try_it_out_returns_a_fit(page, service_url):
    page.goto(f"{service_url}/docs")
    operation = page.locator(".opblock-post", has=page.locator('[data-path="/fits"]'))
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    operation.get_by_role("button", name="Execute").click()

    fit = json.loads(operation.locator(".live-responses-table .highlight-code pre").inner_text())
    assert fit["status"] == "succeeded"
    assert fit["result"]["converged"]
