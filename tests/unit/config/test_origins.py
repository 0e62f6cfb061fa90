import pytest
from pydantic import TypeAdapter, ValidationError

from serve_app.config.origins import Origin

ORIGIN = TypeAdapter(Origin)


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("https://app.example.com", "https://app.example.com"),
        ("HTTPS://App.Example.com:443/", "https://app.example.com"),
        ("http://localhost:80", "http://localhost"),
        ("https://localhost:80", "https://localhost:80"),
        ("http://[0:0:0:0:0:0:0:1]:3000", "http://[::1]:3000"),
        ("https://bücher.example", "https://xn--bcher-kva.example"),
        ("chrome-extension://abcdefgh", "chrome-extension://abcdefgh"),
    ],
)
def test_origin_is_normalized_as_a_browser_sends_it(origin, expected):
    assert ORIGIN.validate_python(origin) == expected


@pytest.mark.parametrize(
    ("origin", "message"),
    [
        ("*", "wildcard"),
        ("https://*.example.com", "wildcard"),
        ("null", "is not an origin"),
        ("app.example.com", "is not an origin"),
        ("localhost:3000", "is not an origin"),
        ("https://app.example.com:99999", "is not an origin"),
        ("https://app.example.com/chat", "use https://app.example.com"),
        ("https://app.example.com?x=1", "use https://app.example.com"),
        ("https://user:secret@app.example.com", "credentials"),
    ],
)
def test_invalid_origin_is_rejected(origin, message):
    with pytest.raises(ValidationError, match=message):
        ORIGIN.validate_python(origin)
