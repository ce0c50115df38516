"""Which of a command's lines git brought from another branch.

A squash, a stash, a patch or `cherry-pick -n` leaves no trace, so they are known by their content.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from guard.artifacts.git_history import Step, steps_elsewhere
from guard.base.git import GitError
from guard.repository.lines import Line
from guard.repository.working_tree import Versions, WorkingTree, version


def brought_lines(tree: WorkingTree, tips: set[str], lines: list[Line]) -> set[Line]:
    """git brought something to a file that is as a commit elsewhere left it, or that holds half of what a commit or a
    branch added to it. Then each of its lines that those commits changed is theirs."""
    ours: dict[str, Counter[str]] = defaultdict(Counter)
    for line in lines:
        ours[line.path][line.key] += 1
    steps = steps_elsewhere(tree.top, tips, ours)
    changes = _lines_of(tree, steps)
    sizes = {line.key: line.size for theirs in changes.values() for line in theirs}

    def characters(keys: Counter[str]) -> int:
        """Not lines, since any two changes share blank ones and brackets."""
        return sum(sizes[key] * times for key, times in keys.items())

    reached = set()
    for path, telling in _telling_lines(changes):
        if path not in reached and (held := characters(ours[path] & telling)) and 2 * held >= characters(telling):
            reached.add(path)
    their_keys = {(step.path, line.key) for step, theirs in changes.items() if step.path in reached for line in theirs}
    their_blobs = {step.new_blob for step in steps if step.status != "D"}
    return {line for line in lines if line.blobs[1] in their_blobs or (line.path, line.key) in their_keys}


def _telling_lines(changes: dict[Step, list[Line]]) -> Iterator[tuple[str, Counter[str]]]:
    """A path with the keys of a commit's lines, and again with those that its branch had added by then."""
    so_far: dict[tuple[str, str], Counter[str]] = {}  # by path and blob
    for step, lines in changes.items():
        added = Counter(line.key for line in lines if line.is_added and line.size)
        removed = Counter(line.key for line in lines if not line.is_added)
        yield step.path, added or removed  # two rival edits of one line remove the same text
        branch = so_far[step.path, step.new_blob] = so_far.pop((step.path, step.old_blob), Counter())
        branch += added
        branch -= Counter("+" + key[1:] for key in removed.elements())
        yield step.path, branch


def _lines_of(tree: WorkingTree, steps: list[Step]) -> dict[Step, list[Line]]:
    """Each step poses as a file in a folder of its own, so that one diff gives them all."""
    by_name = {f"{number}/{step.path}": step for number, step in enumerate(set(steps))}
    files = {
        name: Versions(version(step.old_mode, step.old_blob), version(step.new_mode, step.new_blob))
        for name, step in by_name.items()
    }
    found: dict[Step, list[Line]] = {step: [] for step in steps}
    with suppress(GitError):  # a partial clone may lack the blobs
        for line in tree.lines(files, renames=False):
            found[by_name[line.path]].append(line)
    return found
