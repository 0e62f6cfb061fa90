"""Polling helpers, so that no test sleeps for a guessed duration."""

import time

import psutil


def wait_until(condition, timeout_s=30, interval_s=0.05):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s: {condition}"
        time.sleep(interval_s)
    return result


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
