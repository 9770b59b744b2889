import pytest

from tests.stream.rig import Site, own_topics
from training.local_kafka import LocalKafka


@pytest.fixture(scope="session")
def kafka(kafka_tools, tmp_path_factory):
    """Apache Kafka, shared by the tests of one process."""
    with LocalKafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def stream_settings(kafka, tmp_path):
    """Settings that give a test its own topics, which do not exist yet."""
    return own_topics(kafka, tmp_path)


@pytest.fixture(scope="module")
def site(kafka, tmp_path_factory):
    """One running daemon with its own topics and data root, shared by the tests of a module."""
    folder = tmp_path_factory.mktemp("site")
    with Site(own_topics(kafka, folder), folder) as site:
        yield site
