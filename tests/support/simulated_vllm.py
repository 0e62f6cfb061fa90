"""The simulated engine with vLLM's command line, to run as the child of an Engine replica."""

import argparse
import os
import sys
import time
from pathlib import Path

from serve_app.engines.auth_middleware import API_KEY_ENV_VAR
from tests.support.simulated_engine import SimulatedEngine

TOKEN_DELAY_S = 0.1


def install_executable(directory):
    """Writes a `vllm` script to `directory`, and returns the path of its fast-forward file.

    While that file exists, the servers generate tokens without delay.
    """
    script, fast_forward_path = directory / "vllm", directory / "fast-forward"
    command = f'"{sys.executable}" -m {__name__} --fast-forward-path "{fast_forward_path}" "$@"'
    script.write_text(f'#!/bin/sh\ncd "{Path(__file__).parents[2]}" && exec {command}\n')
    script.chmod(0o755)
    return fast_forward_path


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--fast-forward-path", type=Path)
    parser.add_argument("--port", type=int)
    parser.add_argument("--max-model-len", type=int, dest="window")
    parser.add_argument("--tokenizer")
    parser.add_argument("--served-model-name", dest="served_model")
    arguments = vars(parser.parse_known_args()[0])
    fast_forward_path = arguments.pop("fast_forward_path")
    engine = SimulatedEngine(**arguments, api_key=os.environ[API_KEY_ENV_VAR])
    # Every response is `max_tokens` long.
    engine.token_delay, engine.answer_tokens = TOKEN_DELAY_S, 10**6
    with engine:
        while True:
            engine.token_delay = 0 if fast_forward_path.exists() else TOKEN_DELAY_S
            time.sleep(TOKEN_DELAY_S)


if __name__ == "__main__":
    main()
