"""Which job starts next, and when one expires, on each real database with no service running."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from postfit_core import affording, jobs, presence, scheduling, tables
from postfit_core.database import Database
from postfit_core.job_states import FITS, Kind, Lane
from postfit_core.leases import Lease
from postfit_core.limits import PROCESS_BYTES
from postfit_core.problems import NotFound
from postfit_core.scheduling import NoRoom, Taker
from postfit_core.settings import Settings
from postfit_migrations import upgrade

GIGABYTE = 2**30
TAKER = Taker("worker", 60, memory_pool="machine", pool_bytes=10 * GIGABYTE, job_bytes=10 * GIGABYTE)


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    db = Database(Settings(data_dir=tmp_path, database_url=url))
    with db.transaction() as connection:
        upgrade(connection)
    yield db
    db.close()


def submit(db, owner, gigabytes=0, kind=Kind.FIT, lifetime=None, **fields):
    new = jobs.NewJob(
        tables.new_id(), owner, kind, Lane.MAIN, b"{}", "", lifetime, gigabytes * GIGABYTE, **fields
    )
    return jobs.submit(db, new, most_queued=100).id


def claim(db, taker=TAKER):
    return scheduling.claim_next(db, Lane.MAIN, taker)


def lease(db, job):
    return Lease(db, job.id, job.attempt, 60)


def finish(db, job):
    lease(db, job).succeed(b"{}", {})
    return job


def test_owners_take_turns_and_each_keeps_its_order(db):
    flood = [submit(db, "flood") for _ in range(5)]
    assert finish(db, claim(db)).id == flood[0]
    ann, bob = [submit(db, "ann") for _ in range(2)], submit(db, "bob")
    order = [finish(db, claim(db)).id for _ in range(7)]
    assert order == [ann[0], bob, flood[1], ann[1], *flood[2:]]
    assert claim(db) is None


def test_turns_go_on_after_two_slots_have_noted_the_same_one(db):
    for owner in ["flood"] * 3 + ["ann"] * 3:
        submit(db, owner)
    with db.connect() as connection:
        connection.execute(
            tables.turns.insert().values(lane="main", number=7), [{"owner": "flood"}, {"owner": "ann"}]
        )
    assert [finish(db, claim(db)).owner for _ in range(4)] == ["flood", "ann"] * 2


def test_choosing_a_job_does_not_read_the_whole_queue(tmp_path):
    db, steps = Database(Settings(data_dir=tmp_path, database_url=None)), []
    with db.transaction() as connection:
        upgrade(connection)
    for _ in range(2):
        for number in range(90):
            submit(db, f"owner{number % 3}")
        with db.connect() as connection:
            steps.append([])
            connection.connection.set_progress_handler(lambda: steps[-1].append(1), 1)
            assert len(connection.execute(scheduling._FRONTS, {"in_lane": Lane.MAIN}).all()) == 3
            connection.connection.set_progress_handler(None, 1)
    db.close()
    assert len(steps[1]) <= len(steps[0])


def test_deleting_its_jobs_does_not_move_an_owner_up(db):
    submit(db, "flood"), submit(db, "flood")
    jobs.delete(db, "flood", finish(db, claim(db)).id, FITS)
    submit(db, "ann")
    assert claim(db).owner == "ann"


def test_a_free_slot_goes_to_the_owner_who_has_fewest(db):
    for owner in ["long"] * 3 + ["short"] * 3:
        submit(db, owner)
    assert claim(db).owner == "long"
    assert [finish(db, claim(db)).owner for _ in range(3)] == ["short"] * 3


def test_only_small_jobs_pass_one_that_waits_for_memory(db):
    submit(db, "ann", 6)
    running = claim(db)
    large, modest, small = submit(db, "bob", 6), submit(db, "cat", 1), submit(db, "dan")
    assert claim(db).id == small
    with pytest.raises(NoRoom):
        claim(db)
    finish(db, running)
    assert [claim(db).id, claim(db).id] == [large, modest]


def test_racing_workers_of_one_machine_share_its_memory(db):
    for number in range(24):
        submit(db, f"owner{number}", 3)

    def try_to_claim(number):
        with suppress(NoRoom):
            return claim(db, TAKER._replace(name=f"worker{number}", memory_pool=f"machine{number % 2}"))

    with ThreadPoolExecutor(8) as pool:
        assert len(list(filter(None, pool.map(try_to_claim, range(24))))) == 2 * 3


def settings_with(gigabytes):
    return Settings(limits={"memory_bytes": gigabytes * GIGABYTE + PROCESS_BYTES})


def test_a_job_is_left_for_a_worker_that_can_hold_it_while_there_is_one(db):
    presence.report(db, "large", {Lane.MAIN: 1}, settings_with(40))
    job_id = submit(db, "ann", 20)
    with pytest.raises(NoRoom):
        claim(db)
    presence.report(db, "large", {}, settings_with(40))
    assert claim(db).id == job_id


@pytest.mark.parametrize("slots", [{Lane.MAIN: 1}, {}], ids=["running", "restarting"])
def test_a_small_api_admits_what_a_large_worker_can_hold(db, slots):
    presence.report(db, "large", {Lane.MAIN: 1}, settings_with(40))
    presence.report(db, "large", slots, settings_with(40))
    assert affording.capacity(db, settings_with(1)).job_bytes == 40 * GIGABYTE


def test_a_job_that_outgrows_its_estimate_takes_more_or_waits_for_it(db):
    submit(db, "ann", 6), submit(db, "bob", 1)
    other, growing = claim(db), claim(db)
    assert scheduling.reserve_more(db, lease(db, growing), 4 * GIGABYTE, TAKER)
    assert not scheduling.reserve_more(db, lease(db, growing), 5 * GIGABYTE, TAKER)
    with pytest.raises(NoRoom):
        claim(db)
    finish(db, other)
    assert claim(db).memory_bytes == 5 * GIGABYTE


def test_an_expired_fit_is_hidden_but_kept_for_an_analysis_that_has_yet_to_end(db):
    def sweep_much_later():
        with db.connect() as connection:
            connection.execute(tables.jobs.update().values(finished_at=tables.jobs.c.finished_at - 100))
        jobs.delete_expired(db)
        with db.connect() as connection:
            return {row.id for row in connection.execute(tables.jobs.select())}

    checked, compared, _unused = (submit(db, "ann", lifetime=0) for _ in range(3))
    for _ in range(3):
        finish(db, claim(db))
    check = submit(db, "ann", kind=Kind.CHECK, fit_id=checked)
    comparison = submit(db, "ann", kind=Kind.COMPARISON, compared_fit_ids=[compared])
    assert sweep_much_later() == {checked, compared, check, comparison}
    with pytest.raises(NotFound):
        jobs.get(db, "ann", checked, FITS)
    finish(db, claim(db)), finish(db, claim(db))
    assert sweep_much_later() == set()
