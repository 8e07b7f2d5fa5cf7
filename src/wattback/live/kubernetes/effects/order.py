"""Orders nodes by a weight that is kept in memory, since only this process's extender reads it."""

from wattback.live.adapter import Action
from wattback.live.kubernetes.editor import Editor
from wattback.live.kubernetes.records import WEIGHT


def set_weight(editor: Editor, action: Action) -> dict[str, str]:
    """Set the weight of the nodes that still exist."""
    mirror = editor.mirror
    with mirror.lock:
        known = [mirror.rows[name] for name in action.nodes if name in mirror.rows]
        mirror.table[known, WEIGHT] = action.weight
        return {name: "it is gone" for name in action.nodes if name not in mirror.rows}
