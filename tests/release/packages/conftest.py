import pytest

pytest.register_assert_rewrite("governing")

from installers import Tarball  # noqa: E402


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The unpacked tarball, for tests that only read it."""
    tarball = Tarball(tmp_path_factory.mktemp("release"))
    tarball.install()
    return tarball.prefix
