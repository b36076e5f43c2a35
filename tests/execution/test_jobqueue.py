import dask
import pytest
from dask_jobqueue.sge import SGEJob

from hybrid.execution.dask.jobqueue import resolve_job_options


@pytest.mark.parametrize(
    ("overrides", "expected_request"),
    [
        ({}, "mem_free=3815M"),
        ({"memory": "8GiB"}, "mem_free=8192M"),
        ({"resource-spec": "h_vmem=9G"}, "h_vmem=9G"),
    ],
)
def test_sge_job_requests_memory_and_bash(overrides, expected_request):
    user_config = dask.config.get("jobqueue.sge") | {"job-extra-directives": ["-V"]} | overrides
    directives = SGEJob(**resolve_job_options("sge", user_config)).job_header.splitlines()
    assert {f"#$ -l {expected_request}", "#$ -S /bin/bash", "#$ -V"} <= set(directives)
