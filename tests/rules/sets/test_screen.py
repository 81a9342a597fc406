"""Sets that plainly cannot take a batch are never tried: each try may cost an N+1 check for every instance."""

import pytest

from htools.allocator.answer import allocator_for
from htools.model.options import Options
from htools.rules.set_choice import SetRequest, screened
from htools.rules.sets import candidates_for, group_nodes_of, job_of
from tests.support.clusters import cluster, new, node, vm


@pytest.mark.parametrize(
    ("sizes_gib", "tag"),
    [
        ((33, 34, 35), "plain"),
        ((30, 29, 28, 27, 15), "plain"),
        ((1, 2, 4), "service:one"),
        ((1, 2, 4), "htools:clone:db"),
        ((33, 34), "htools:require:spare"),
    ],
)
def test_the_small_rack_is_ruled_out_and_the_large_one_is_not(sizes_gib, tag):
    nodes = [node(f"n{at}", tags=(f"rack:{rack}", "spare" if at else "other")) for at, rack in enumerate("aabbb")]
    tags = ["htools:pset:rack", "htools:iextags:service", "htools:clonemax:db:node:1"]
    allocator = allocator_for(cluster(nodes, tags=tags), Options())
    state, requests = allocator.state, [new(vm(f"new{gib}", gib, template="rbd", tags=(tag,))) for gib in sizes_gib]
    candidates = candidates_for(group_nodes_of(state), job_of(state.cluster, requests))
    small, large = screened(SetRequest(state, requests, allocator.options), candidates)
    assert small < large == 1
