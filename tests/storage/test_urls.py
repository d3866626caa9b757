import pytest

from ringleader.errors import PermissionDeniedError
from ringleader.storage.urls import Url, confine

ROOTS = [Url.parse("s3://bucket/data/"), Url.parse("gs://")]


@pytest.mark.parametrize("url", ["S3://bucket/data/a/x", "a/x", "gs://any/x"])
def test_under_a_root(url):
    assert confine(Url.parse(url), ROOTS).whole in ("s3://bucket/data/a/x", "gs://any/x")


@pytest.mark.parametrize(
    "url", ["s3://bucket/database", "s3://bucket/data/../x", "%2E%2e/x", "..\\x", "/bucket/data/x"]
)
def test_outside_every_root(url):
    with pytest.raises(PermissionDeniedError):
        confine(Url.parse(url), ROOTS)


@pytest.mark.parametrize("text", ["file:/a%20b", "file:///a%20b", "FILE://localhost/a b"])
def test_every_spelling_of_a_files_url_is_its_path(text):
    assert Url.parse(text) == Url("", "/a b")
