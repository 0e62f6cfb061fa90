"""Parses YAML config files, rejecting duplicate keys."""

import io
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from serve_app.cli.terminal import CommandError


class _StrictYamlLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # PyYAML silently keeps only the last value of a duplicate key.
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    raise yaml.MarkedYAMLError(
                        None, None, f"duplicate key {key.value!r}", key.start_mark
                    )
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


def read_documents(file: Path) -> list[dict[str, Any]]:
    return _parse_documents(file.read_bytes(), str(file))


def read_mapping(file: Path) -> dict[str, Any]:
    return parse_mapping(file.read_bytes(), str(file))


def parse_mapping(text: str | bytes, source: str) -> dict[str, Any]:
    document, *extra_documents = _parse_documents(text, source)
    if extra_documents:
        raise CommandError(f"{source} is not a Serve file: it contains multiple YAML documents")
    return document


def _parse_documents(text: str | bytes, source: str) -> list[dict[str, Any]]:
    # With a stream, errors omit the source line, which might contain a password.
    stream = io.BytesIO(text if isinstance(text, bytes) else text.encode())
    stream.name = source
    try:
        documents = [
            document
            for document in yaml.load_all(stream, _StrictYamlLoader)
            if document is not None
        ]
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise CommandError(f"{source} is not valid YAML: {error}") from None
    if not documents or not all(isinstance(document, dict) for document in documents):
        raise CommandError(f"{source} is not a config: expected a YAML mapping")
    return documents
