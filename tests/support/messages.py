"""Model values written as the master would send them, for the tests that run a command."""

import json

from htools.model.cluster import in_order
from tests.support.commands import run

ADMIN_STATES = {"ADMIN_down": "down", "ADMIN_offline": "offline"}


def spec_entry(spec):
    keys = ("memory-size", "cpu-count", "disk-size", "disk-count", "nic-count", "spindle-use")
    sizes = (spec.memory_mib, spec.vcpus, spec.disk_mib, spec.disk_count, spec.nic_count, spec.spindles)
    return dict(zip(keys, sizes, strict=True))


def policy_entry(policy):
    return {
        "minmax": [{"min": spec_entry(each.least), "max": spec_entry(each.most)} for each in policy.ranges],
        "std": spec_entry(policy.standard),
        "disk-templates": list(policy.templates),
        "vcpu-ratio": policy.vcpu_ratio,
        "spindle-ratio": policy.spindle_ratio,
    }


def group_entry(group):
    return {
        "name": group.name,
        "alloc_policy": group.alloc_policy,
        "networks": list(group.networks),
        "tags": list(group.tags),
        "ipolicy": policy_entry(group.policy),
    }


def node_entry(cluster, node):
    return {
        "group": cluster.groups[node.group].uuid,
        "offline": node.offline,
        "drained": node.drained,
        "vm_capable": node.vm_capable,
        "tags": list(node.tags),
        "ndparams": {"exclusive_storage": node.exclusive_storage, "spindle_count": node.total_spindles},
        "total_memory": node.total_memory_mib,
        "reserved_memory": node.host_memory_mib,
        "free_memory": node.free_memory_mib,
        "total_disk": node.total_disk_mib,
        "free_disk": node.free_disk_mib,
        "total_cpus": node.total_cpus,
        "reserved_cpus": node.host_cpus,
        "total_spindles": node.total_spindles,
        "free_spindles": node.free_spindles,
    }


def instance_entry(instance):
    return {
        "memory": instance.memory_mib,
        "vcpus": instance.vcpus,
        "disk_space_total": instance.disk_mib,
        "disks": [{"size": disk.size_mib, "spindles": disk.spindles} for disk in instance.disks],
        "disk_template": instance.template,
        "spindle_use": instance.spindle_use,
        "nics": [{"network": network} for network in instance.networks],
        "tags": list(instance.tags),
        "admin_state": ADMIN_STATES.get(instance.status, "up"),
        "forthcoming": instance.forthcoming,
    }


def allocate(instance, **more):
    asked = {"type": "allocate", "name": instance.name, "required_nodes": instance.node_count}
    return instance_entry(instance) | asked | more


def multi_allocate(*instances):
    return {"type": "multi-allocate", "instances": [allocate(instance) for instance in instances]}


def message(cluster, request=None):
    """Under Xen, so that the nodes' own figure for host memory counts."""
    return {
        "version": 2,
        "enabled_hypervisors": ["xen-pvm"],
        "cluster_tags": list(cluster.tags),
        "nodegroups": {group.uuid: group_entry(group) for group in in_order(cluster.groups)},
        "nodes": {node.name: node_entry(cluster, node) for node in in_order(cluster.nodes)},
        "instances": {
            each.name: instance_entry(each) | {"nodes": list(each.nodes)} for each in in_order(cluster.instances)
        },
    } | ({"request": request} if request else {})


def ask(cluster, request, *flags):
    """The reply of the real `hail`."""
    done = run("hail", *flags, stdin=json.dumps(message(cluster, request)))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def evacuate(mode, *names):
    return {"type": "node-evacuate", "evac_mode": mode, "instances": names}


def relocate(name, away_from):
    return {"type": "relocate", "name": name, "required_nodes": 1, "relocate_from": [away_from]}
