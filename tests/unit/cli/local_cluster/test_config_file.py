"""The defaults that `weighbridge up` applies to a Serve file."""

from pathlib import Path

import pytest
import yaml

from serve_app.cli.local_cluster.config_file import WatchedServeFile
from serve_app.cli.terminal import CommandError

LOCAL_CONFIG_FILE = Path(__file__).parents[4] / "configs" / "local.yaml"
HAPROXY_ENABLED = {"RAY_SERVE_ENABLE_HA_PROXY": "1"}
RETRIES, ERROR_LIMIT = "RAY_SERVE_HAPROXY_RETRIES", "RAY_SERVE_HAPROXY_OBSERVE_ERROR_LIMIT"


@pytest.mark.parametrize(
    ("env_vars", "expected_additions"),
    [
        (HAPROXY_ENABLED, {RETRIES: "100", ERROR_LIMIT: "1"}),
        (HAPROXY_ENABLED | {RETRIES: "7"}, {ERROR_LIMIT: "1"}),
        ({"RAY_SERVE_ENABLE_HA_PROXY": "0"}, {}),
    ],
)
def test_missing_haproxy_variables_are_added(tmp_path, env_vars, expected_additions):
    document = yaml.safe_load(LOCAL_CONFIG_FILE.read_bytes())
    document["controller_options"]["runtime_env"]["env_vars"] = env_vars
    config_file = tmp_path / "config.yaml"
    config_file.write_text(yaml.safe_dump(document))
    runtime_env = WatchedServeFile(config_file, None).config.controller_options.runtime_env
    assert runtime_env["env_vars"] == env_vars | expected_additions


def test_unusable_ledger_is_reported_before_ray_starts(tmp_path):
    document = yaml.safe_load(LOCAL_CONFIG_FILE.read_bytes())
    document["applications"][0]["args"] = {"database": f"sqlite:///{tmp_path}"}
    config_file = tmp_path / "config.yaml"
    config_file.write_text(yaml.safe_dump(document))
    with pytest.raises(CommandError, match=f"{tmp_path.name} did not open for writing"):
        WatchedServeFile(config_file, None).check_ledger()
