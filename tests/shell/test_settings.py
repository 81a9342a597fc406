"""Flags become frozen settings, and a fault in them is a value."""

import pytest
from returns.result import Failure

from htools.ganeti.hail.cli import HailSettings, hail_parser
from htools.model.values import BadInput
from htools.shell.command import Help, Misuse, flag_type, given_flags, parse, with_defaults
from htools.shell.flags import Placing, Source


def parsed(*words):
    return parse(hail_parser(), HailSettings, words)


def test_flags_fill_the_shared_records():
    settings = parsed("--simulate=a", "--simulate=b", "--partial", "request.json").unwrap()
    assert settings == HailSettings(Source(simulate=("a", "b")), Placing(partial=True), file="request.json")


@pytest.mark.parametrize(
    ("word", "kind"), [("--nonsense", Misuse), ("--mond=maybe", Misuse), ("--help", Help), ("-V", Help)]
)
def test_the_parser_neither_prints_nor_exits(capsys, word, kind):
    assert type(parsed(word).failure()) is kind
    assert capsys.readouterr() == ("", "")


def test_a_reader_keeps_its_own_failure():
    parser = hail_parser()
    parser.add_argument("--size", type=flag_type(lambda text: Failure(BadInput(f"{text} is no size"))))
    assert parse(parser, HailSettings, ["--size=x"]) == Failure(BadInput("x is no size"))


def test_a_default_never_overrides_a_flag_that_was_given():
    settings = parsed("--static-kvm-node-memory=0", "--mond=no").unwrap()
    merged = with_defaults(settings, {"static_kvm_node_memory": 512, "mond": "yes", "partial": True})
    assert given_flags(merged) == {"static_kvm_node_memory": 0, "mond": "no", "partial": True}
