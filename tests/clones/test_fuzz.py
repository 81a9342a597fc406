"""Damaged input gives a plan or an error, and never an exception."""

import copy
import random
from datetime import UTC, datetime
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st
from returns.pipeline import is_successful

from htools.allocator.answer import allocator_for
from htools.clones.cib.reader import plan_cib
from htools.clones.report import cause_text, plan_dot, plan_page, plan_text
from htools.clones.services.plan import plan_services
from htools.clones.services.reader import read_services
from htools.clones.services.report import services_text
from htools.ganeti.formats import read_cluster
from htools.model.options import Options
from tests.support.commands import ROOT

CIB = (ROOT / "examples/standby.xml").read_bytes()
FENCING = (ROOT / "examples/fencing.xml").read_bytes()
SERVICES = (ROOT / "examples/services.toml").read_text()
RACKS = allocator_for(read_cluster((ROOT / "examples/racks.json").read_bytes()).unwrap().cluster, Options())

ODD_WORDS = (
    "",
    "0",
    "-1",
    "7",
    "8",
    "9" * 5000,
    "1e999",
    "nan",
    "-INFINITY",
    "true",
    "é",
    "٣",
    "a:1",
    "Promoted",
    "stop",
)
ODD_VALUES = ("0", "-1", "3", "2.5", "inf", "nan", "9" * 30, "true", '""', '"db"', '["web"]', "[]", "{}", '"diskless"')


def damaged_cib(seed, source=CIB):
    dice, root = random.Random(seed), ElementTree.fromstring(source)
    words = [*ODD_WORDS * 8, *(value for element in root.iter() for value in element.attrib.values())]
    for _ in range(dice.randint(1, 6)):
        element, other = dice.choices(list(root.iter()), k=2)
        match dice.randrange(8):
            case 0 if len(element):
                element.remove(dice.choice(element))
            case 1:
                element.append(copy.deepcopy(other))
            case 2:
                element.tag = other.tag
            case 3 if element.attrib:
                del element.attrib[dice.choice(element.keys())]
            case _:
                element.set(dice.choice(element.keys() or ["id-ref"]), dice.choice(words))
    data = ElementTree.tostring(root)
    at = dice.randrange(len(data))
    return data[:at] + dice.randbytes(2) + data[at:] if dice.random() < 0.05 else data


def damaged_services(seed):
    dice, lines = random.Random(seed), SERVICES.splitlines()
    for _ in range(dice.randint(1, 2)):
        at = dice.randrange(len(lines))
        key = lines[at].rpartition(" = ")[0]
        changed = f"{key} = {dice.choice(ODD_VALUES)}{' }' * ('{' in key)}"
        lines[at] = dice.choice((changed, changed, "", dice.choice(lines), lines[at][: dice.randrange(20)]))
    return "\n".join(lines).encode()


def cib_report(data):
    outcome = plan_cib(data, datetime(2030, 1, 1, tzinfo=UTC))
    if not is_successful(outcome):
        return outcome.failure().message
    return plan_text(outcome.unwrap()) + plan_dot(outcome.unwrap()) + plan_page(outcome.unwrap(), cause_text)


def services_report(data):
    outcome = read_services(data).bind(lambda services: plan_services(RACKS, services))
    return services_text(outcome.unwrap()) if is_successful(outcome) else outcome.failure().message


@settings(max_examples=400)
@given(st.integers(0, 10**9))
def test_a_damaged_cib(seed):
    assert cib_report(damaged_cib(seed, FENCING if seed % 2 else CIB))


@settings(max_examples=100)
@given(st.integers(0, 10**9))
def test_damaged_services(seed):
    assert services_report(damaged_services(seed))
