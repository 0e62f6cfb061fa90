import asyncio
import json

import pytest

from serve_app.storage.tables import requests
from tests.support.in_process import InProcessGateway, build_config
from tests.support.simulated_engine import SimulatedEngine
from tests.support.tokenizers import SMOL


class ContractsHarness(InProcessGateway):
    """Model "chat" runs on `main_engine`, and model "cheap" on `cheap_engine`."""

    async def post_json(self, path, key="theirs", **body):
        return await self.create_client(key).post(f"http://gateway.test/v1/{path}", json=body)

    async def fetch_result_lines(self, path, **body):
        """Return the result lines and the summary line."""
        response = await self.post_json(path, **body)
        assert response.status_code == 200, response.text
        *lines, summary_line = map(json.loads, response.text.splitlines())
        assert len(lines) == int(response.headers["x-result-count"])
        return lines, summary_line

    async def update_config(self, **settings):
        self.config |= settings
        await self.deploy_config()
        expected_config = (await self.backend.pipeline.wait_for_snapshot()).config
        while self._gateway.pipeline.get_snapshot().config != expected_config:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def read_settled_rows(self):
        """Return the ledger's rows once every settlement so far is committed."""
        async with asyncio.timeout(30):
            while self._gateway.pipeline.router_client._settlements:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        with self.database.connect() as connection:
            return connection.execute(requests.select()).all()


@pytest.fixture
async def harness(tmp_path, smol_model):
    with SimulatedEngine(window=4096) as main, SimulatedEngine(window=4096) as cheap:
        settings = build_config(main.url)
        settings["pools"].append({"name": "small", "urls": [cheap.url], "tokenizer": SMOL})
        settings["models"]["cheap"] = {"pools": ["small"]}
        harness = await ContractsHarness().start(tmp_path, settings)
        harness.main_engine, harness.cheap_engine = main, cheap
        yield harness
        await harness.close()
