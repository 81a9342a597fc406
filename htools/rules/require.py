"""`htools:require:TAG`: an instance, and its mirror, only on nodes with that tag."""

from collections.abc import Iterator

from htools.model.instance import Instance
from htools.model.restriction import ROLES, Reason, Restriction
from htools.model.rule import Rule
from htools.model.tags import TagIndex, required_tags
from htools.rules.tags import REQUIRE


def _requirements(tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    """A role that is on a wrong node already gets no worse on another, so there the wrong nodes are only avoided."""
    for tag in required_tags(instance.tags):
        lacking = tag_index.node_names.difference(tag_index.nodes_tagged.get(tag, ()))
        reason = Reason("require", f"{REQUIRE.head}:{tag}", tag)
        astray = [role for role, node in zip(ROLES, instance.nodes, strict=False) if node in lacking]
        if held := tuple(role for role in ROLES if role not in astray):
            yield Restriction(lacking, reason, held)
        yield from (Restriction(lacking, reason, (role,), closed=False, binds=True) for role in astray)


REQUIREMENTS = Rule("rule", _requirements)
