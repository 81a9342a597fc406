import pickle
from pathlib import Path

from htools.clones import make_plan


def test_a_scenario_and_its_plan_as_the_first_release_pickled_them_load():
    scenario, plan = pickle.loads(Path(__file__).with_name("released.pickle").read_bytes())
    assert any(action.lists for action in plan.actions)
    assert make_plan(scenario).unwrap() == plan
