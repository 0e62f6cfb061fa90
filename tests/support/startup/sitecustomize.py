"""Python imports this in each process that a test starts. See `PYTHONPATH` in tests/conftest.py."""

import gc

# At the default threshold, garbage collection takes a fifth of the time to import Ray or vLLM.
gc.set_threshold(100_000)
