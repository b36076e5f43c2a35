import pytest

from hybrid import HybridError
from hybrid.serve.access_middleware import parse_allowed_origins


def test_allowed_origins_are_normalized_like_origin_headers():
    flag_value = "HTTP://Localhost:8000/, https://app.invalid:443,http://[::1]:80"
    expected_origins = ["http://localhost:8000", "https://app.invalid", "http://[::1]"]
    assert parse_allowed_origins(flag_value, has_token=False) == expected_origins


@pytest.mark.parametrize(
    "origin", ["localhost:8000", "http://localhost/page.html", "https://*.invalid", "null"]
)
def test_malformed_allowed_origin_is_rejected(origin):
    with pytest.raises(HybridError, match="is not an origin"):
        parse_allowed_origins(origin, has_token=True)


def test_wildcard_origin_requires_token():
    assert parse_allowed_origins("*", has_token=True) == ["*"]
    with pytest.raises(HybridError, match="HYBRID_TOKEN"):
        parse_allowed_origins("*", has_token=False)
