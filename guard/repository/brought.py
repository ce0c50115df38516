"""Which of a command's lines git brought from another branch.

A squash, a stash, a patch or `cherry-pick -n` leaves no trace, so they are known by their content.
"""

from collections import Counter, defaultdict

from guard.artifacts.git_history import Step, steps_elsewhere
from guard.base.git import GitError
from guard.repository.lines import Line
from guard.repository.working_tree import Versions, WorkingTree, version


def brought_lines(tree: WorkingTree, tips: set[str], lines: list[Line], *, picked: bool) -> set[Line]:
    """A file counts whole if another branch once held it. A change of theirs counts if `lines` hold half of it."""
    ours: dict[str, Counter[str]] = defaultdict(Counter)
    for line in lines:
        ours[line.path][line.key] += 1
    steps = steps_elsewhere(tree.top, tips, ours)
    their_keys = {
        (change.path, line.key)
        for change, theirs in _lines_of(tree, _changes(steps, picked)).items()
        if _holds_half(ours[change.path], theirs)
        for line in theirs
    }
    their_blobs = {step.new_blob for step in steps if step.status != "D"}
    return {line for line in lines if line.blobs[1] in their_blobs or (line.path, line.key) in their_keys}


def _changes(steps: list[Step], picked: bool) -> set[Step]:
    """All that each branch did to a file. If `picked`, also each commit's part, and the branch's up to there."""
    parts, so_far = set(steps), dict[tuple[str, str], Step]()  # by path and blob
    for step in steps:
        first = so_far.pop((step.path, step.old_blob), step)
        so_far[step.path, step.new_blob] = step._replace(old_mode=first.old_mode, old_blob=first.old_blob)
        parts.add(so_far[step.path, step.new_blob])
    return {each for each in (parts if picked else so_far.values()) if each.old_blob != each.new_blob}


def _holds_half(ours: Counter[str], theirs: list[Line]) -> bool:
    """By characters, since any two changes share blank lines and brackets."""
    added = [line for line in theirs if line.is_added and line.size]
    telling = added or theirs  # two rival edits of one line remove the same text
    sizes = {line.key: line.size for line in telling}
    held = sum(sizes[key] * times for key, times in (ours & Counter(line.key for line in telling)).items())
    return held > 0 and 2 * held >= sum(line.size for line in telling)


def _lines_of(tree: WorkingTree, steps: set[Step]) -> dict[Step, list[Line]]:
    """Each step poses as a file in a folder of its own, so that one diff gives them all."""
    by_name = {f"{number}/{step.path}": step for number, step in enumerate(steps)}
    files = {
        name: Versions(version(step.old_mode, step.old_blob), version(step.new_mode, step.new_blob))
        for name, step in by_name.items()
    }
    try:
        lines = tree.lines(files, renames=False)
    except GitError:  # a partial clone may lack a blob. git can't have brought that one, but may have any other
        alone = (_lines_of(tree, {step}) for step in steps if len(steps) > 1)
        return {step: theirs for each in alone for step, theirs in each.items()}
    found: dict[Step, list[Line]] = defaultdict(list)
    for line in lines:
        found[by_name[line.path]].append(line)
    return found
