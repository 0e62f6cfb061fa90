"""Allocates TCP ports for managed servers."""

import errno
import itertools
import random
import socket

# A server binds its port seconds after it is chosen. To avoid a race, this range excludes the
# kernel's ephemeral ports (32768 and up) and Ray's (10002 to 19999, and 30000 and up).
_PORT_RANGE = range(20000, 30000)

# Round-robin, so that two servers get different ports; shuffled, to avoid other processes' choices.
_port_cycle = itertools.cycle(random.SystemRandom().sample(_PORT_RANGE, len(_PORT_RANGE)))


def find_free_port(host: str = "127.0.0.1") -> int:
    for port in itertools.islice(_port_cycle, len(_PORT_RANGE)):
        try:
            socket.create_server((host, port)).close()
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return port
    raise OSError(
        f"All ports from {_PORT_RANGE[0]} to {_PORT_RANGE[-1]} on {host} are already in use."
    )
