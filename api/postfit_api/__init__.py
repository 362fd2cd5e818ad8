"""HTTP only: routes, errors, keys and pages. `app.create_app` puts them together."""
