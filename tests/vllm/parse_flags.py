"""Runs in vLLM's environment: parses the command lines on stdin and writes each one's error."""

import contextlib
import io
import json
import sys
from pathlib import Path

from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

serve, parser = ServeSubcommand(), FlexibleArgumentParser()
serve.subparser_init(parser.add_subparsers(dest="subparser"))


def find_parse_error(argv):
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        try:
            args = parser.parse_args(argv)
            serve.validate(args)
            # argparse accepts any parser name. The server resolves it only at start-up.
            if args.tool_call_parser:
                ToolParserManager.get_tool_parser(args.tool_call_parser)
        except (SystemExit, Exception) as error:
            return f"{error!r} {stderr.getvalue()[-300:]}"
    return None


Path(sys.argv[1]).write_text(json.dumps([find_parse_error(argv) for argv in json.load(sys.stdin)]))
