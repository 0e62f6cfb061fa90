import asyncio

import pytest

from serve_app.common.fair_semaphore import FairSemaphore, QueueFullError

MIB = 2**20


@pytest.fixture
def semaphore():
    return FairSemaphore(64 * MIB, on_idle=lambda: None)


async def request_permits(semaphore, app, size_bytes, count=1, department=None):
    tasks = [
        asyncio.create_task(semaphore.acquire(department or app, app, size_bytes, 1000))
        for _ in range(count)
    ]
    await run_ready_tasks()
    return tasks


async def run_ready_tasks():
    for _ in range(3):
        await asyncio.sleep(0)


def count_granted(tasks):
    return sum(task.done() for task in tasks)


async def test_app_holds_at_most_half_and_leaves_capacity_for_others(semaphore):
    assert count_granted(await request_permits(semaphore, "first", MIB, 100)) == 32
    assert count_granted(await request_permits(semaphore, "second", MIB, 100)) == 16
    assert count_granted(await request_permits(semaphore, "third", MIB)) == 1


async def test_small_request_is_granted_when_large_ones_fill_the_capacity(semaphore):
    for index in range(20):
        await request_permits(semaphore, f"app {index}", 4 * MIB, 20)
    assert semaphore.used_bytes == 56 * MIB
    assert count_granted(await request_permits(semaphore, "app 0", 150_000)) == 1


async def test_blocked_large_request_leaves_the_reserve_to_small_ones(semaphore):
    await request_permits(semaphore, "first", 32 * MIB)
    await request_permits(semaphore, "second", 16 * MIB)
    (blocked,) = await request_permits(semaphore, "third", 16 * MIB)
    small = await request_permits(semaphore, "fourth", MIB // 4, 100)
    assert not blocked.done()
    assert count_granted(small) == 32


async def test_departments_get_equal_bytes_regardless_of_app_count_and_request_size(semaphore):
    (blocker,) = await request_permits(semaphore, "blocker", 32 * MIB)
    await request_permits(semaphore, "other blocker", 16 * MIB)
    pending = set()
    for department, size_mib, app_count in (("a", 4, 30), ("b", 8, 8)):
        for index in range(app_count):
            app = f"{department}{index}"
            pending.update(await request_permits(semaphore, app, size_mib * MIB, 5, department))
    granted_mib = {"a": 0, "b": 0}
    while sum(granted_mib.values()) < 320:
        done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        for permit in (task.result() for task in done):
            granted_mib[permit.flow.department] += permit.size_bytes // MIB
            semaphore.release(permit)
    assert blocker.done()
    assert abs(granted_mib["a"] - granted_mib["b"]) <= 16


async def test_stream_of_small_requests_does_not_starve_a_large_one(semaphore):
    floods = [await request_permits(semaphore, f"app {i}", MIB // 4, 400) for i in range(5)]
    (large,) = await request_permits(semaphore, "large", 32 * MIB)
    assert not large.done()
    for task in [task for flood in floods for task in flood if task.done()]:
        semaphore.release(task.result())
    await run_ready_tasks()
    assert large.done()


@pytest.mark.parametrize("is_granted", [False, True])
async def test_cancelled_waiter_holds_nothing(semaphore, is_granted):
    holder, waiter = await request_permits(semaphore, "app", 32 * MIB, 2)
    if is_granted:
        semaphore.release(holder.result())
    waiter.cancel()
    await asyncio.wait([waiter])
    semaphore.release(holder.result())
    assert semaphore.used_bytes == 0


async def test_waiters_are_bounded_for_each_app(semaphore):
    await request_permits(semaphore, "app", 32 * MIB, 3)
    with pytest.raises(QueueFullError):
        await semaphore.acquire("app", "app", MIB, max_waiters=2)
    assert await semaphore.acquire("other", "other", MIB, max_waiters=2)
