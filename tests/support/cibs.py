"""CIBs for the tests, written as short pieces of XML."""

from datetime import UTC, datetime

from htools.clones.cib.definitions import digest
from htools.clones.cib.reader import plan_cib

NOW = 1_700_000_000


def pairs(tag, values):
    inner = "".join(f'<nvpair name="{name.replace("_", "-")}" value="{value}"/>' for name, value in values.items())
    return f"<{tag}>{inner}</{tag}>"


def primitive(name, inner="", kind="ocf", **meta):
    return f'<primitive id="{name}" class="{kind}" type="Dummy">{pairs("meta_attributes", meta)}{inner}</primitive>'


def clone(name, inner=None, **meta):
    return f'<clone id="{name}-clone">{pairs("meta_attributes", meta)}{inner or primitive(name)}</clone>'


def on_fail(policy):
    return f'<operations><op name="monitor" interval="10s" on-fail="{policy}"/></operations>'


def entry(task, result=0, expected=0, interval=0, call=1, status=0, more=""):
    return (
        f'<lrm_rsc_op operation="{task}" interval="{interval}" call-id="{call}" rc-code="{result}" '
        f'op-status="{status}" transition-key="1:1:{expected}:x" op-digest="{digest({})}" {more}/>'
    )


STARTED = entry("start")
CRASHED = STARTED + entry("monitor", 7, interval=10_000, call=2, more=f'last-rc-change="{NOW - 100}"')


def node(histories=None, state='in_ccm="true" crmd="online" join="member" expected="member"', **attributes):
    lrm = "".join(f'<lrm_resource id="{name}">{entries}</lrm_resource>' for name, entries in (histories or {}).items())
    transient = f"<transient_attributes>{pairs('instance_attributes', attributes)}</transient_attributes>"
    return f"{state}>{transient}<lrm><lrm_resources>{lrm}</lrm_resources></lrm>"


def cib(resources="", constraints="", n1=None, n2=None, more="", capacities=({}, {}), **options):
    """Two nodes, with no fencing and no probes unless the options say so."""
    options = {"stonith_enabled": "false", "enable_startup_probes": "false"} | options
    states = enumerate((n1 or node(), n2 or node()), 1)
    status = "".join(f'<node_state id="{at}" uname="n{at}" {state}</node_state>' for at, state in states)
    sized = enumerate((pairs("utilization", each) for each in capacities), 1)
    nodes = "".join(f'<node id="{at}" uname="n{at}">{capacity}</node>' for at, capacity in sized)
    return f"""<cib have-quorum="1" dc-uuid="1"><configuration>
<crm_config>{pairs("cluster_property_set", options)}</crm_config>
<nodes>{nodes}</nodes>
<resources>{resources}</resources><constraints>{constraints}</constraints>{more}
</configuration><status>{status}</status></cib>"""


def prefer(resource, where, score=100):
    return f'<rsc_location id="{resource}-{where}" rsc="{resource}" node="{where}" score="{score}"/>'


def order(first, then, kind="Mandatory"):
    return f'<rsc_order id="{first}-{then}" first="{first}" then="{then}" kind="{kind}"/>'


def colocation(dependent, primary, score="INFINITY", more=""):
    return f'<rsc_colocation id="{dependent}-with" rsc="{dependent}" with-rsc="{primary}" score="{score}" {more}/>'


def planned(text):
    return plan_cib(text.encode(), datetime.fromtimestamp(NOW, UTC)).unwrap()


def refusal(text):
    return plan_cib(text.encode(), datetime.fromtimestamp(NOW, UTC)).failure().message
