"""`htools doctor`: will this installation work? Each fault comes with the command that repairs it."""

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from socket import getfqdn
from typing import Literal, NamedTuple

from returns.pipeline import is_successful
from returns.result import Result

from htools.allocator.report.phrases import counted
from htools.ganeti.hail.cli import HailSettings
from htools.ganeti.luxi import live_cluster
from htools.ganeti.plugin.install import GANETI_DEFAULT, hazards_of, make_default
from htools.ganeti.plugin.installation import (
    AllocatorSettings,
    Launcher,
    allocator_settings,
    as_flags,
    launcher_on,
    master_candidates,
)
from htools.ganeti.plugin.launcher import (
    DEFAULT_NAME,
    DEFAULT_RECORDS,
    ENTRY_MODULE,
    PACKAGE_FOLDER,
    SEARCH_PATH,
    flags_in,
    hail_arguments,
    installed_flags,
    launcher_name,
)
from htools.ganeti.plugin.volume_tags import Storage, read_storage, retaggings
from htools.model.cluster import Cluster
from htools.model.names import printable
from htools.model.tag_forms import holder_name
from htools.model.tags import RESERVATIONS_IN_USE_TAG
from htools.model.values import BadInput
from htools.model.volumes import tagged_groups
from htools.reservations import store
from htools.reservations.copies import copy_faults
from htools.reservations.store import DamagedDatabase
from htools.shell.command import CommandParser, Outcome, command_parser, parse
from htools.shell.flags import DEFAULT_RESERVATIONS, DEFAULT_SOCKET, Source
from htools.version import __version__

MASTER_FILE = Path("/var/lib/ganeti/ssconf_master_node")
# Ganeti's hail refuses these, and the cluster's parameters go to every allocator.
OUR_FLAGS = ("record", "partial", "reservations", "now")
MIN_FREE_MIB = 100


class Diagnosis(NamedTuple):
    """One line of the report. A note is for what works, but may not be what the operator means."""

    state: Literal["ok", "note", "FAULT"]
    text: str
    command: str = ""


def doctor_parser() -> CommandParser:
    parser = command_parser(
        "htools doctor",
        "Say whether this installation will work, and give the command for each fault. Run it as root on the master.\n"
        "It changes nothing. The exit status is 1 if there is a fault.",
        "htools doctor",
    )
    described = f"the master's LUXI socket: -LSOCKET in place of {DEFAULT_SOCKET}"
    parser.add_argument("-L", "--luxi", nargs="?", const=DEFAULT_SOCKET, metavar="SOCKET", help=described)
    return parser


def main(argv: list[str]) -> Outcome:
    return parse(doctor_parser(), Source, argv).map(_examine)


def _examine(source: Source) -> int:
    faults = 0
    for state, text, command in diagnoses(source.socket):
        print(f"{state:6}{printable(text)}", flush=True)
        if command:
            print(f"        $ {printable(command)}")
        faults += state == "FAULT"
    print(f"{counted(faults, 'fault')} found." if faults else "This installation will work.")
    return 1 if faults else 0


def diagnoses(socket: str) -> Iterator[Diagnosis]:
    asked = Result.do(
        (settings, nodes) for settings in allocator_settings(Source(luxi=socket)) for nodes in master_candidates(socket)
    )
    if not is_successful(asked):
        yield Diagnosis("FAULT", f"socket: {asked.failure().message}", _way_to_master())
        return
    settings, candidates = asked.unwrap()
    yield Diagnosis("ok", f"socket: {settings.master} answers at {socket}")
    default = settings.default_iallocator
    name = launcher_name(default)
    flags = installed_flags(name) or []
    for node in candidates:
        yield of_launcher(node, launcher_on(node, [folder / name for folder in SEARCH_PATH], ENTRY_MODULE), name, flags)
    yield of_default(default, name)
    yield from of_parameters(settings.default_iallocator_params)
    given = hail_arguments([*flags, *as_flags(settings.default_iallocator_params)])
    hail = given.value_or(hail_arguments(flags).value_or(HailSettings()))
    yield from (Diagnosis("note", f"flags: {hazard}") for hazard in hazards_of(hail))
    database = hail.reserving.reservations or Path(DEFAULT_RESERVATIONS)
    live = live_cluster(socket, 0)
    yield from of_reservations(database, settings, live, has_peers=len(candidates) > 1)
    yield of_records(hail.record, name, flags)
    if is_successful(live):
        yield from of_volume_groups(live.unwrap(), read_storage(socket, live.unwrap()))


def _way_to_master() -> str:
    if os.geteuid():
        return "sudo htools doctor"
    master = MASTER_FILE.read_text().strip() if MASTER_FILE.is_file() else None
    if master is None:
        return "ssh MASTER htools doctor"
    return "service ganeti restart" if master == getfqdn() else _on(master, "htools", "doctor")


def _on(node: str, *command: str) -> str:
    return shlex.join(["ssh", node, *map(shlex.quote, command)])


def _installing(name: str, flags: Sequence[str]) -> list[str]:
    return ["htools", "install-plugin", name, *(["--", *flags] if flags else [])]


def of_launcher(node: str, found: Result[Launcher, BadInput], name: str, flags: Sequence[str]) -> Diagnosis:
    """Compare a node's launcher with the master's, since after a master failover the answers should be the same."""
    subject = f"launcher on {node}"
    if not is_successful(found):
        return Diagnosis("FAULT", f"{subject}: cannot ask: {found.failure().message}", "gnt-cluster verify")
    launcher, rewrite = found.unwrap(), _on(node, *_installing(name, flags))
    path, packaged = launcher.path, Path(launcher.path).parent == PACKAGE_FOLDER
    if not path:
        unpackaged = name != DEFAULT_NAME or not (PACKAGE_FOLDER / name).exists()
        return Diagnosis("FAULT", f"{subject}: there is no {name}", rewrite if unpackaged else _packaging(node))
    if not launcher.line:
        return Diagnosis("FAULT", f"{subject}: {path} is another program", _on(node, "mv", path, f"{path}.other"))
    renew = _packaging(node) if packaged else rewrite
    _, ours, version = launcher.version.partition("(htools) version ")
    if not ours:
        return Diagnosis("FAULT", f"{subject}: {path} does not start: {launcher.version}", renew)
    if version != __version__:
        return Diagnosis("FAULT", f"{subject}: {path} runs version {version}, and this is {__version__}", renew)
    if (its_flags := flags_in(launcher.line) or []) != list(flags):
        differing = f"{shlex.join(its_flags) or 'no flags'}, and the master's {shlex.join(flags) or 'none'}"
        return Diagnosis("FAULT", f"{subject}: {path} has {differing}", rewrite)
    return Diagnosis("ok", f"{subject}: {path}, version {version}")


def _packaging(node: str) -> str:
    """Word the command that installs the package on a node, from the folder that holds its file."""
    file = f"htools_{__version__}_*.deb"
    return f"scp {file} {shlex.quote(node)}: && ssh {shlex.quote(node)} 'apt install -y --reinstall ./{file}'"


def of_default(default: str, name: str) -> Diagnosis:
    if default == name:
        return Diagnosis("ok", f"default allocator: {name}")
    if default and not any((folder / default).is_file() for folder in SEARCH_PATH):
        return Diagnosis("FAULT", f"default allocator: the master has no {default}", make_default(name))
    text = f"default allocator: {default or 'none'}, so rules and reservations hold only with -I {name}"
    return Diagnosis("note", text, make_default(name))


def of_parameters(parameters: Mapping[str, object]) -> Iterator[Diagnosis]:
    faults = {key: fault for key, value in parameters.items() if (fault := _parameter_fault(key, value))}
    foreign = [key for key in parameters if key in OUR_FLAGS and key not in faults]
    kept = {key: value for key, value in parameters.items() if key not in faults and key not in foreign}
    # To Ganeti a leading dash means no value, and a backslash keeps a comma.
    words = (f"-{key}" if value is None else f"{key}={value}".replace(",", "\\,") for key, value in kept.items())
    command = f"gnt-cluster modify --default-iallocator-params={shlex.quote(','.join(words))}"
    for key, fault in faults.items():
        yield Diagnosis("FAULT", f"allocator parameters: `{key}` fails every request: {fault}", command)
    for key in foreign:
        text = f"allocator parameters: Ganeti's {GANETI_DEFAULT} refuses `{key}`; it belongs in the launcher"
        yield Diagnosis("note", text, command)
    if not faults and not foreign:
        yield Diagnosis("ok", f"allocator parameters: {shlex.join(as_flags(parameters)) or 'none'}")


def _parameter_fault(key: str, value: object) -> str | None:
    if not isinstance(value, str | None):
        return f"the node daemon takes only KEY=VALUE, or -KEY for a flag without a value, and this is {value}"
    parsed = hail_arguments(as_flags({key: value}))
    return None if is_successful(parsed) else parsed.failure().message


def of_reservations(
    path: Path, settings: AllocatorSettings, live: Result[Cluster, BadInput], has_peers: bool
) -> Iterator[Diagnosis]:
    """Check the database and its copies. To recover it, a copy comes first: the backup lacks the last change."""
    tagged, book = RESERVATIONS_IN_USE_TAG in settings.tags, store.read_book(path)
    state = "" if path == Path(DEFAULT_RESERVATIONS) else f" --state {shlex.quote(str(path))}"
    copy, restore = (f"htools reservation {verb} -L{state}" for verb in ("copy", "restore"))
    recover = f"{copy}; test -e {shlex.quote(str(path))} || {restore}" if has_peers else restore
    if not store.exists(path):
        missing = f"the cluster is tagged {RESERVATIONS_IN_USE_TAG}, but {path} is missing"
        text = f"reservations: {missing}; if none was ever made, remove the tag, and otherwise recover it"
        yield Diagnosis("FAULT", text, recover) if tagged else Diagnosis("ok", "reservations: none are in use")
    elif not is_successful(book):
        aside = f"{shlex.join(['mv', '--backup=numbered', str(path), f'{path}.unreadable'])}; " * has_peers
        fault = book.failure().message
        # A file that is out of reach, or from a newer version, is sound and must stay.
        look = f"ls -l {shlex.quote(str(path))}; htools --version"
        command = aside + recover if isinstance(book.failure(), DamagedDatabase) else look
        yield Diagnosis("FAULT", f"reservations: {fault}", command)
    elif tagged:
        yield Diagnosis("ok", f"reservations: {path} is readable")
    else:
        text = f"reservations: the cluster is not tagged, so a master without {path} would ignore them silently"
        yield Diagnosis("FAULT", text, f"gnt-cluster add-tags {RESERVATIONS_IN_USE_TAG}")
    if not is_successful(live):
        yield Diagnosis("FAULT", f"cluster: {live.failure().message}", "gnt-cluster verify")
    elif store.exists(path) and is_successful(book):
        faults = [Diagnosis("FAULT", f"copies: {fault}", copy) for fault in copy_faults(path, live.unwrap())]
        yield from faults or [Diagnosis("ok", "copies: every master candidate has the current database")]


def of_volume_groups(cluster: Cluster, read: Result[Storage | None, BadInput]) -> Iterator[Diagnosis]:
    """Check the tags of volume groups. Until a node has one, they are only missing, and none is relied on."""
    if not is_successful(read):
        yield Diagnosis("note", f"volume groups: {read.failure().message}", "gnt-node volumes")
    elif storage := read.unwrap():
        changes, is_set_up = list(retaggings(cluster, storage)), bool(tagged_groups(cluster))
        for change in changes:
            problems = [f"has the wrong tag {tag}" for tag in change.wrong] + [f"lacks {tag}" for tag in change.missing]
            text = f"volume groups: {holder_name(change.holder)} {' and '.join(problems)}"
            yield Diagnosis("FAULT" if is_set_up else "note", text, change.command)
        if not changes:
            found = "the tags agree with the volumes" if is_set_up else f"there is only {storage.default}"
            yield Diagnosis("ok", f"volume groups: {found}")


def of_records(folder: Path | None, name: str, flags: Sequence[str]) -> Diagnosis:
    if folder is None:
        command = shlex.join(_installing(name, [*flags, f"--record={DEFAULT_RECORDS}"]))
        return Diagnosis("note", "records: none are kept, so `explain --last` has nothing to read", command)
    # The master runs the plugin in /, and hail makes the folders that are missing.
    folder = Path("/", folder)
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        return Diagnosis(
            "FAULT", f"records: {nearest} is no folder", shlex.join(["mv", str(nearest), f"{nearest}.old"])
        )
    if not os.access(nearest, os.W_OK | os.X_OK):
        return Diagnosis("FAULT", f"records: cannot write in {nearest}", shlex.join(["findmnt", "-T", str(nearest)]))
    if shutil.disk_usage(nearest).free < MIN_FREE_MIB << 20:
        text = f"records: less than {MIN_FREE_MIB} MiB is free in {nearest}"
        return Diagnosis("FAULT", text, shlex.join(["df", "-h", str(nearest)]))
    return Diagnosis("ok", f"records: kept in {folder}")
