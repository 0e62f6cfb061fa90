"""Detects whether a chat template iterates over content parts. If not, vLLM joins the parts."""

from collections.abc import Iterator

from jinja2 import nodes


def has_content_loop(tree: nodes.Template) -> bool:
    loops = list(tree.find_all(nodes.For))
    message_list_names = _find_messages_aliases(tree)
    content_paths = {
        f"{_get_dotted_path(loop.target)}.content"
        for loop in loops
        if _get_operand_path(loop.iter) in message_list_names
    }
    if any(_get_operand_path(loop.iter) in content_paths for loop in loops):
        return True
    macro_loop_ids = set()
    for macro in tree.find_all(nodes.Macro):
        content_parameters = {
            name
            for name, value in _iter_macro_arguments(tree, macro)
            if _get_operand_path(value) in content_paths
        }
        for loop in macro.find_all(nodes.For):
            macro_loop_ids.add(id(loop))
            if _get_dotted_path(loop.iter) in content_parameters:
                return True
    return any(
        _get_dotted_path(loop.iter) == "content" and id(loop) not in macro_loop_ids
        for loop in loops
    )


def _find_messages_aliases(tree: nodes.Template) -> set[str]:
    assignments = list(_iter_assignments(tree))
    names = {"messages"}
    while new_names := {name for name, value in assignments if name and value in names} - names:
        names |= new_names
    return names


def _iter_assignments(tree: nodes.Template) -> Iterator[tuple[str, str]]:
    for assignment in tree.find_all(nodes.Assign):
        name, value = _get_dotted_path(assignment.target), assignment.node
        yield name, _get_operand_path(value)
        if isinstance(value, nodes.Call) and _get_dotted_path(value.node) == "namespace":
            yield from (
                (f"{name}.{field.key}", _get_operand_path(field.value)) for field in value.kwargs
            )


def _iter_macro_arguments(
    tree: nodes.Template, macro: nodes.Macro
) -> Iterator[tuple[str, nodes.Node]]:
    for call in tree.find_all(nodes.Call):
        if _get_dotted_path(call.node) == macro.name:
            yield from zip((parameter.name for parameter in macro.args), call.args, strict=False)
            yield from ((keyword.key, keyword.value) for keyword in call.kwargs)


def _get_operand_path(node: nodes.Node | None) -> str:
    """Return the dotted path of `node`, ignoring any filters, tests and slices applied to it."""
    match node:
        case nodes.Filter() | nodes.Test() | nodes.Getitem(arg=nodes.Slice()):
            return _get_operand_path(node.node)
    return _get_dotted_path(node)


def _get_dotted_path(node: nodes.Node | None) -> str:
    """Return `a`, `a.b` or `a["b"]` as a dotted path, and "" for any other expression."""
    match node:
        case nodes.Name(name=name):
            return name
        case nodes.NSRef(name=name, attr=key):
            return f"{name}.{key}"
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            return f"{parent_path}.{key}" if (parent_path := _get_dotted_path(node.node)) else ""
    return ""
