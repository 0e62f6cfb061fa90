"""`find_cheapest_fleet`, compared with exhaustive search."""

from itertools import product
from operator import ge, mul

from hypothesis import given, settings
from hypothesis import strategies as st

from serve_app.cli.planner.capacity_plan import find_cheapest_fleet


@settings(derandomize=True, max_examples=300, deadline=None)
@given(data=st.data(), pool_count=st.integers(1, 3))
def test_search_matches_exhaustive_search(data, pool_count):
    replica_costs = data.draw(st.tuples(*[st.sampled_from([0.5, 1, 2, 8])] * pool_count))
    minimal_fleets = data.draw(st.lists(st.tuples(*[st.integers(1, 11)] * pool_count), max_size=5))
    min_sizes = data.draw(st.tuples(*[st.integers(1, 3)] * pool_count))

    def compute_cost(sizes):
        return sum(map(mul, replica_costs, sizes, strict=True))

    def meets_target(sizes):
        return any(all(map(ge, sizes, minimum, strict=True)) for minimum in minimal_fleets)

    feasible_fleets = [
        sizes for sizes in product(*(range(n, 10) for n in min_sizes)) if meets_target(sizes)
    ]
    result = find_cheapest_fleet(min_sizes, (9,) * pool_count, compute_cost, meets_target)
    if feasible_fleets:
        assert result in feasible_fleets
        assert compute_cost(result) == min(map(compute_cost, feasible_fleets))
    else:
        assert result is None


def test_search_evaluates_few_fleets():
    evaluated_sizes = []

    def meets_target(sizes):
        evaluated_sizes.append(sizes)
        return sizes[0] >= 23 and sizes[1] >= 9

    assert find_cheapest_fleet((1, 1), (64, 64), sum, meets_target) == (23, 9)
    assert len(evaluated_sizes) < 30
