"""The templates, and the escaping and filters that they rely on."""

from importlib.metadata import version

import jinja2

from postfit_api.report import numbers

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("postfit_api.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "fixed": numbers.fixed,
    "significant": numbers.significant,
    "precise": numbers.precise,
    "percent": numbers.percent,
}
_TEMPLATES.globals["version"] = version("postfit")


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
