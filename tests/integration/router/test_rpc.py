import aiohttp
import pytest
from msgspec.structs import replace

from serve_app.protocol.internal.routing import LeaderState
from serve_app.router.rpc import RouterRpcServer, RouterTransport


class FakeRpcRouter:
    def __init__(self, name):
        self.name, self.leader_state = name, LeaderState.ACTIVE
        self.server = RouterRpcServer(self._exchange_message, None, lambda: self.leader_state)

    async def _exchange_message(self, message):
        return self.name + message


@pytest.mark.parametrize("fault", ["fenced", "stopped", "wrong key", "standby"])
async def test_transport_resolves_address_again_unless_router_is_a_working_leader(fault):
    old, new = FakeRpcRouter(b"old"), FakeRpcRouter(b"new")
    addresses = [await router.server.start("127.0.0.1") for router in (old, new)]

    async def resolve_address():
        return addresses.pop(0)

    if fault == "standby":
        old.leader_state = LeaderState.STANDBY
    transport, large_message = RouterTransport(resolve_address), b"." * 2**22
    assert await transport.exchange_message(large_message) == b"old" + large_message
    if fault == "fenced":
        old.leader_state = LeaderState.FENCED
    if fault == "stopped":
        await old.server.close()
    if fault == "wrong key":
        transport._address = replace(transport._address, key="wrong")
    if fault != "standby":
        with pytest.raises(aiohttp.ClientError):
            await transport.exchange_message(b"")
    assert await transport.exchange_message(b"") == b"new"
    for component in (transport._session, old.server, new.server):
        await component.close()
