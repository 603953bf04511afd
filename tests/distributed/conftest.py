import pytest

from matfuse.backends.distributed import connection
from matfuse.backends.distributed.spark_engine import has_java
from matfuse.support.settings import Settings


@pytest.fixture(scope="package", params=["dask", "spark"])
def cluster(request):
    """Two real workers. All the tests of one engine run together, and share them."""
    if request.param == "spark" and not has_java():
        pytest.skip("Spark needs Java, and there is none on the path or at JAVA_HOME")
    chosen = Settings(mode=request.param, threads=2, memory=3 << 30)
    connection.disconnect_all()
    yield connection.connect(chosen)
    connection.disconnect_all()
