"""Keeping the reservation database on every master candidate. A copy gives way only to one with all its changes."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

from returns.curry import partial
from returns.result import Result

from htools.ganeti.peers import PeerAnswer, ask_peer, hand_over, other_candidates
from htools.model.cluster import Cluster
from htools.model.values import BadInput
from htools.reservations import store
from htools.reservations.store import History, Revision, adopt, read_history
from htools.shell.files import write_whole

Answers: TypeAlias = Mapping[str, Result[PeerAnswer, BadInput]]

MAX_AT_ONCE = 10
# Stands for them all, if they cannot be listed.
_UNLISTED = "the master candidates"


def _on_each(nodes: Sequence[str], ask: Callable[[str], Result[PeerAnswer, BadInput]]) -> Answers:
    """At once, so that a node that hangs does not hold up the rest."""
    with ThreadPoolExecutor(MAX_AT_ONCE) as pool:
        return dict(zip(nodes, pool.map(ask, nodes), strict=True))


def ask_candidates(path: Path, cluster: Cluster) -> Answers:
    """What each of the other master candidates has."""
    asked = other_candidates(cluster).map(lambda nodes: _on_each(nodes, lambda node: ask_peer(node, path, "revision")))
    return asked.lash(lambda fault: Result.from_value({_UNLISTED: Result.from_failure(fault)})).unwrap()


def _is_ahead(history: History, answer: PeerAnswer) -> bool:
    return answer.revision is not None and answer.revision not in history


def _fetched_as(path: Path, node: str) -> Path:
    return Path(f"{path}.from-{node}")


def _take_from(node: str, path: Path, answer: PeerAnswer) -> Result[bool, BadInput]:
    """A copy that has gone its own way is kept beside the database, for an operator to compare."""
    mode = store.mode_of(path) if store.exists(path) else None

    def settle(last: Revision) -> bool:
        if answer.revision not in read_history(path).value_or(()):
            write_whole(_fetched_as(path, node), answer.contents, mode, locked=True)
        return last == answer.revision

    return adopt(path, answer.contents, mode).bind(lambda last: store.explained(path, partial(settle, last)))


def catch_up(path: Path, answers: Answers) -> list[str]:
    """Take in the changes that this node missed while another was the master, and say so."""
    told, history = [], read_history(path)
    for node, answer in answers.items():
        if Result.do(_is_ahead(own, theirs) for own in history for theirs in answer).value_or(False):
            taken = ask_peer(node, path, "give").bind(partial(_take_from, node, path))
            history = read_history(path)
            if fault := taken.swap().value_or(None):
                told.append(f"cannot fetch the reservations of {node}: {fault.message}")
            elif taken.unwrap():
                told.append(f"{path} lacked changes, and was brought up to date from {node}")
    return told


def _send(path: Path, nodes: Sequence[str], force: bool, contents: bytes) -> Answers:
    file = Path(f"{path.absolute()}.sent.{os.urandom(4).hex()}")
    try:
        write_whole(file, contents, store.mode_of(path), locked=True)
    except OSError as error:
        unsent = BadInput(f"the master cannot write a snapshot to send, in {file.parent}: {error.strerror}")
        return dict.fromkeys(nodes, Result.from_failure(unsent))
    try:
        return _on_each(nodes, lambda node: hand_over(node, path, file, force))
    finally:
        file.unlink(missing_ok=True)


def _fault(path: Path, node: str, history: History, due: Revision, answer: Result[PeerAnswer, BadInput]) -> str | None:
    """A revision later than `due` is no fault if it is the master's: another change has overtaken this one."""
    copy = f"htools reservation copy -L --state {shlex.quote(str(path))}"
    if failure := answer.swap().value_or(None):
        cause, flag = (
            (failure.cause, " --force") if isinstance(failure, store.DamagedDatabase) else (failure.message, "")
        )
        return (
            f"the reservations may not be current on {node}: {cause}; the next pass tries again, or run `{copy}{flag}`"
        )
    revision = answer.unwrap().revision
    if _is_ahead(history, answer.unwrap()):
        return (
            f"{node} has changes to the reservations that the master lacks, so its copy stays; `{copy}` takes them in, "
            f"or if both have changed saves that copy as {_fetched_as(path, node)}; `{copy} --force` overrules it"
        )
    if revision is None or revision < due:
        return f"{node} has {'an older' if revision else 'no'} copy of the reservations; run `{copy}`"
    return None


def _faults(path: Path, due: Revision, answers: Answers) -> Result[list[str], BadInput]:
    def judged(history: History) -> list[str]:
        return list(filter(None, (_fault(path, node, history, due, answer) for node, answer in answers.items())))

    return read_history(path).map(judged)


def distribute(path: Path, answers: Answers, force: bool = False) -> list[str]:
    """Send a snapshot to each candidate that is behind, or with `force` that differs. Return the faults that remain."""

    def send(history: History) -> Result[list[str], BadInput]:
        def wants(answer: PeerAnswer) -> bool:
            return answer.revision != history[-1] and (force or not _is_ahead(history, answer))

        nodes = [node for node, answer in answers.items() if answer.map(wants).value_or(force and node != _UNLISTED)]
        if not nodes:
            return _faults(path, history[-1], answers)
        return Result.do(
            faults
            for _, contents in store.read_snapshot(path)
            for sent in store.explained(path, partial(_send, path, nodes, force, contents))
            for faults in _faults(path, history[-1], {**answers, **sent})
        )

    return _told(read_history(path).bind(send)) if store.exists(path) else []


def copy_faults(path: Path, cluster: Cluster) -> list[str]:
    """Each online master candidate that lacks the current database, with the command that updates it. It only reads."""
    if not store.exists(path):
        return []
    return _told(read_history(path).bind(lambda history: _faults(path, history[-1], ask_candidates(path, cluster))))


def _told(faults: Result[list[str], BadInput]) -> list[str]:
    return faults.lash(lambda fault: Result.from_value([fault.message])).unwrap()
