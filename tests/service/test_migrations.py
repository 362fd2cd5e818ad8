"""The database that 0.1.0 stored, migrated on each real database."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

from harness.calls import ended, succeeded
from harness.deployments import Embedded
from postfit_core.database import SQLITE_FILE, Database
from postfit_core.settings import Settings
from postfit_migrations import upgrade

STORED = Path(__file__).parent / "stored"
RECORDING = json.loads((STORED / "0.1.0.json").read_text())
MATRIX = (0.6 ** np.abs(np.subtract.outer(np.arange(60), np.arange(60)))).tolist()


def give_the_queued_fit_a_matrix(connection, jobs):
    queued = jobs.c.status == "queued"
    request = json.loads(connection.scalar(sa.select(jobs.c.request).where(queued)))
    request |= {"error_correlation": MATRIX, "sampler": request["sampler"] | {"thin": 1}}
    connection.execute(jobs.update().where(queued).values(request=json.dumps(request).encode()))
    return request


def copy_into(url, source, schema):
    db = Database(Settings(database_url=url))
    with db.transaction() as connection:
        upgrade(connection, "0001")
        for table in schema.sorted_tables:
            rows = source.execute(table.select().order_by(*table.primary_key)).mappings().all()
            if rows and table.name != "alembic_version":
                connection.execute(table.insert(), rows)
    db.close()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_jobs_of_the_first_schema_keep_their_answers_and_their_matrices(database, request, tmp_path):
    (tmp_path / "data").mkdir()
    file = shutil.copy(STORED / "0.1.0.db", tmp_path / "data" / SQLITE_FILE)
    schema, settings = sa.MetaData(), {}
    with sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool).begin() as connection:
        schema.reflect(connection)
        sent = give_the_queued_fit_a_matrix(connection, schema.tables["jobs"])
        if database == "postgresql":
            settings["database_url"] = request.getfixturevalue("postgres").new_database()
            copy_into(settings["database_url"], connection, schema)

    with Embedded(tmp_path, **settings) as service:
        http = service.http
        assert service.db.is_sqlite == (database == "sqlite")
        for path, recorded in RECORDING["answers"].items():
            for field in {"request", "draws", "finished_at", "rows"} & recorded.keys():
                assert http.get(path).json()[field] == recorded[field], path

        job = ended(http, RECORDING["queued"])
        assert job["request"] == sent | {"error_correlation": {"fit_id": job["id"]}}
        assert http.get(f"{RECORDING['queued']}/error-correlation").json() == MATRIX
        assert job["result"]["parameters"] == succeeded(http, "/fits", sent)["result"]["parameters"]
