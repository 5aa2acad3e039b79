import pytest

from fleet.page.document import run_page
from tests.page import sample
from tests.support.cluster import Cluster


@pytest.fixture(scope="module")
def cluster(redis_server, tmp_path_factory):
    roles = {"careful": {"tools": ["list_files"], "approve": ["list_files"]}, "unpriced": {"model": "no-such-model"}}
    with Cluster(redis_server.url, tmp_path_factory.mktemp("page"), {**sample.SETTINGS, "roles": roles}) as cluster:
        cluster.start_worker()
        yield cluster


@pytest.fixture
def page_of(cluster):
    return lambda run_id: run_page(cluster.fleet.get(run_id), cluster.fleet.services.reader(run_id))
