import os

from serve_app.console.database_executor import DatabaseExecutor


async def test_niceness_applies_only_to_executor_threads():
    async def get_engine():
        return None

    initial_niceness = os.nice(0)
    executor = DatabaseExecutor(get_engine, thread_count=1, niceness=10)
    assert await executor.run_query("caller", lambda _: os.nice(0)) == min(
        initial_niceness + 10, 19
    )
    assert os.nice(0) == initial_niceness
