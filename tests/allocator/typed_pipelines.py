"""For mypy alone: a user's pipelines keep their types, and steps in the wrong order are an error."""

from typing import assert_type

from returns.pipeline import flow
from returns.pointfree import bind
from returns.result import Result

import htools
from htools import Placed, Refused


def by_steps(cluster: htools.Cluster, size: htools.Size) -> None:
    groups = htools.split_cluster(cluster, size)
    assert_type(groups.bind(lambda listed: htools.try_group(listed[0])), Result[Placed, Refused])
    best = flow(groups.unwrap(), htools.try_each_group, htools.filter_results, htools.sort_results, htools.select_best)
    assert_type(best, Result[Placed, Refused])
    flow(groups.unwrap(), htools.select_best)  # type: ignore[arg-type]


def chained(cluster: htools.Cluster, size: htools.Size) -> None:
    assert_type(flow(cluster, htools.allocating(size), bind(htools.allocating(size))), Result[Placed, Refused])
    flow(cluster, htools.allocating(size), htools.allocating(size))  # type: ignore[arg-type]
