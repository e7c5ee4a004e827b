import os
import sys

import pytest


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Two executor processes, which every run of these tests finds as the active session."""
    from pyspark.find_spark_home import _find_spark_home
    from pyspark.sql import SparkSession

    logs = tmp_path_factory.mktemp("spark")
    for name in [name for name in os.environ if name.startswith(("AWS_", "HADOOP_", "KRB5"))]:
        del os.environ[name]
    with pytest.MonkeyPatch.context() as patch:
        variables = {
            "SPARK_HOME": _find_spark_home(),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PYSPARK_PYTHON": sys.executable,
        }
        for name, value in (variables | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(name, value)
        settings = {
            "spark.ui.enabled": "false",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.eventLog.enabled": "true",
            "spark.eventLog.compress": "false",
            "spark.eventLog.dir": logs.as_uri(),
        }
        session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    session.logs = logs
    yield session
    session.stop()


@pytest.fixture(params=["local", pytest.param("spark", marks=pytest.mark.servers)])
def engine(request):
    if request.param == "spark":
        request.getfixturevalue("spark")
    return request.param
