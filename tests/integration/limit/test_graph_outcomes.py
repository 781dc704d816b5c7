"""Two graph calls report a failure in a struct as well, which a refusal must fill in too."""

from ctypes import c_uint64

import gpu
import graphs
import pytest
from gpu import attempt, out
from routes import UPLOAD, graph_of
from simulator import MIB

INSTANTIATE_ERROR = UPDATE_ERROR = 1
STALE_NODE = 0xDEAD


@pytest.mark.bare_and_governed(VRAMGOV_LIMIT="64M", CUDASIM_MEMORY="64M")
def test_an_upload_that_does_not_fit_is_not_reported_as_a_success():
    gpu.use_primary_context()
    graph = graph_of(128 * MIB, stream := gpu.stream())
    options = (c_uint64 * 4)(UPLOAD, stream, STALE_NODE)
    assert attempt("cuGraphInstantiateWithParams", out(), graph, options) == gpu.OUT_OF_MEMORY
    assert options[2:] == [0, INSTANTIATE_ERROR]


@pytest.mark.bare_and_governed(VRAMGOV_LIMIT="64M")
def test_an_update_from_no_graph_is_not_reported_as_a_success():
    gpu.use_primary_context()
    executable, outcome = graphs.instantiate(graphs.chain()[0]), gpu.ints()
    assert attempt("cuGraphExecUpdate_v2", executable, None, outcome) == gpu.INVALID_VALUE
    assert outcome[0] == UPDATE_ERROR
