"""Small bodies that unpack to gigabytes, and many large ones at once, against a real service under a cap."""

import gzip
import io
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from upload_tools import DEFAULT_LIMITS, parquet, workbook

from harness.calls import assert_problem, fit
from harness.deployments import Embedded
from postfit_api.uploads.memory import Reservation
from postfit_core.limits import MEGABYTE
from postfit_core.problems import TooLarge, Unavailable

BUDGET, BODY = 300 * MEGABYTE, 64 * MEGABYTE
# Beside the budget: libraries that load on first use, and what allocators keep.
CAP_BYTES, CAP_SECONDS = BUDGET + 150 * MEGABYTE, 120


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    limits = {"limits__upload_memory_bytes": BUDGET, "limits__body_bytes": BODY}
    with Embedded(tmp_path_factory.mktemp("memory"), workers=1, **limits) as service:
        yield service


@pytest.fixture(scope="module")
def resident_at_start(service):
    return {process.pid: process.memory_info().rss for process in service.api.family()}


@pytest.fixture
def capped(service, resident_at_start):
    """The service's client. The service is killed, and the test fails, if it passes the cap."""
    finished, deadline, passed = threading.Event(), time.monotonic() + CAP_SECONDS, []

    def watch():
        while not (finished.wait(0.01) or passed):
            with suppress(psutil.Error):
                family = service.api.family()
                growth = sum(each.memory_info().rss - resident_at_start.get(each.pid, 0) for each in family)
                if growth > CAP_BYTES or time.monotonic() > deadline:
                    passed.append(growth)
                    service.api.kill()

    (watcher := threading.Thread(target=watch)).start()
    yield service.http
    finished.set()
    watcher.join()
    assert not passed, f"the service grew by {passed[0] // MEGABYTE} MB"


def equal_numbers():
    part = pa.table({f"x{j}": np.zeros(100_000, np.int8) for j in range(20)})
    with pq.ParquetWriter(file := io.BytesIO(), part.schema) as writer:
        for _ in range(99):
            writer.write_table(part)
    return file.getvalue()


def one_long_text(**options):
    column = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int8), ["a" * MEGABYTE])
    return parquet(pa.table({"x": column}), dictionary_pagesize_limit=2 * MEGABYTE, **options)


def shared_text_in_a_sheet():
    return workbook(Data=[["x", "y"], *[["a" * 30_000] * 2] * 20_000])


def spaces_in_a_sheet():
    with zipfile.ZipFile(
        file := io.BytesIO(workbook(Data=[["x"], [1]])), "a", zipfile.ZIP_DEFLATED
    ) as archive:
        archive.writestr("xl/spaces.xml", b" " * (BODY + 1))
    return file.getvalue()


SMALL_FILES = {
    "Parquet of equal numbers": equal_numbers,
    "Parquet of one long text": one_long_text,
    "gzip of spaces": lambda: gzip.compress(b" " * BODY) * 30,
    "gzip of short cells": lambda: gzip.compress(b"x,y\n" + b"1,0\n" * 15_000_000),
    "gzip of one line": lambda: gzip.compress(b"x," * 30_000_000),
    "gzip of empty JSON rows": lambda: gzip.compress(b"[" + b"{}," * 20_000_000 + b'{"x": 1}]'),
    "sheet of one long text": shared_text_in_a_sheet,
    "sheet of spaces": spaces_in_a_sheet,
    "sheet with a far cell": lambda: workbook(
        then=lambda _, sheet: sheet.write("ZZ60000", 1), Data=[["x"], [1]]
    ),
}


@pytest.mark.parametrize("kind", SMALL_FILES)
def test_a_small_file_cannot_take_the_machine(capped, kind):
    content = SMALL_FILES[kind]()
    assert len(content) < 3 * MEGABYTE
    assert_problem(capped.post("/datasets", content=content), 413)


@pytest.mark.parametrize("start", [b'"data": [', b'"data": {"x": [', b'"name": ['])
def test_nor_can_a_json_body(capped, start):
    body = b"{" + start + b"[[]]," * 8_000_000 + b"0]" + b"}" * (1 + start.count(b"{"))
    answer = capped.post("/fits", content=body, headers={"Content-Type": "application/json"})
    assert_problem(answer, 413, "UPLOAD_MEMORY_BYTES")


def test_uploads_that_do_not_fit_together_take_turns(capped):
    content = parquet(pa.table({f"x{j}": np.full(750_000, np.pi) for j in range(10)}))  # 60 MB decoded
    with ThreadPoolExecutor(8) as threads:
        answers = [threads.submit(capped.post, "/datasets", content=content) for _ in range(8)]
        assert fit(capped)["result"]["n_obs"] == 40
    assert [answer.result().json().get("rows") for answer in answers] == [750_000] * 8


def test_of_two_that_wait_for_each_other_one_gives_way():
    limits, both_hold = DEFAULT_LIMITS.model_copy(update={"upload_memory_bytes": 100}), threading.Barrier(2)

    def read(_):
        with suppress(Unavailable), Reservation(limits) as memory:
            memory.reserve("body", 40)
            both_hold.wait()
            memory.reserve("table", 50)
            return "read"
        return "refused"

    with ThreadPoolExecutor(2) as threads:
        assert sorted(threads.map(read, range(2))) == ["read", "refused"]
    with Reservation(limits) as memory:
        memory.reserve("all of it", 100, wait=False)
        with pytest.raises(TooLarge):
            memory.reserve("more", 1)
