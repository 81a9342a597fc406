"""The database's copies on the master candidates: the master's side, and the side of each other candidate."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from htools.ganeti.peers import ANSWER_MARK, PeerAnswer
from htools.model.tags import RESERVATIONS_IN_USE_TAG
from htools.reservations import store
from htools.reservations.cli.invocation import Invocation, warn
from htools.reservations.clock import DAY
from htools.reservations.store.copies import ask_candidates, catch_up, distribute
from htools.reservations.store.database import mode_of
from htools.reservations.store.history import adopt, read_history
from htools.reservations.store.saved import encode
from htools.shell.command import fail, misused, or_fail, read_input


@contextmanager
def copied(call: Invocation, first: bool = False) -> Iterator[None]:
    """Around a change on the live cluster. A failed copy is only a warning, since the change itself has been made."""
    live = call.args.luxi is not None and not call.args.no_copy
    if not (live and (first or store.exists(call.path) or RESERVATIONS_IN_USE_TAG in call.cluster.tags)):
        yield
        return
    answers = ask_candidates(call.path, call.cluster)
    for line in catch_up(call.path, answers):
        warn(line)
    yield
    for line in distribute(call.path, answers):
        warn(line)


def copy(call: Invocation) -> None:
    call.request(())
    if call.args.luxi is None:
        misused("copy needs -L, on the master")
    answers = ask_candidates(call.path, call.cluster)
    for line in [] if call.args.force else catch_up(call.path, answers):
        warn(line)
    or_fail(store.read_snapshot(call.path))
    faults = distribute(call.path, answers, call.args.force)
    done = [] if faults else [f"Other master candidates with the current reservations: {len(answers)}"]
    call.report({"candidates": list(answers), "faults": faults}, *done)
    for fault in faults:
        warn(fault)
    if faults:
        fail("not every master candidate has the current reservations")


def _take(path: Path, file: Path, force: bool) -> PeerAnswer:
    """The file is used up, and so is any that a broken transfer left a day ago."""
    sent = [each for each in path.parent.iterdir() if each.name.startswith(f"{path.name}.sent.")]
    if file not in sent:
        fail(f"{file} is not a snapshot that the master sent")
    adopted = adopt(path, read_input(str(file)), mode_of(file), force)
    for each in sent:
        with suppress(FileNotFoundError):
            if each == file or each.stat().st_ctime < time.time() - DAY:
                each.unlink()
    return PeerAnswer(or_fail(adopted))


def peer(call: Invocation) -> None:
    match call.args.words:
        case ["take", file]:
            answer = _take(call.path, Path(file), call.args.force)
        case ["revision" | "give" as wanted]:
            history = or_fail(read_history(call.path))
            contents = or_fail(store.read_snapshot(call.path))[1] if wanted == "give" else b""
            answer = PeerAnswer(history[-1] if history else None, contents)
        case _:
            misused("peer takes `revision`, `give` or `take FILE`")
    print(ANSWER_MARK + encode(answer).decode())
