"""Nested containers as a list of leaves and a description of the rest: `torch.utils._pytree`."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from webml.tensor import Size

IsLeaf = Callable[[Any], bool] | None
Flattened = tuple[list[Any], Any]


@dataclass(frozen=True)
class SequenceKey:
    """A step into a sequence."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, node: Any) -> Any:
        """Take the step."""
        return node[self.idx]


@dataclass(frozen=True)
class MappingKey:
    """A step into a mapping."""

    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, node: Any) -> Any:
        """Take the step."""
        return node[self.key]


@dataclass(frozen=True)
class GetAttrKey:
    """A step to an attribute."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, node: Any) -> Any:
        """Take the step."""
        return getattr(node, self.name)


class NodeDef(NamedTuple):
    """How to take a kind of container apart, and how to build one."""

    type: Any
    flatten_fn: Callable[[Any], Flattened]
    unflatten_fn: Callable[[Iterable[Any], Any], Any]
    flatten_with_keys_fn: Callable[[Any], Flattened] | None


SUPPORTED_NODES: dict[Any, NodeDef] = {}


def register_pytree_node(
    cls: Any,
    flatten_fn: Callable[[Any], Flattened],
    unflatten_fn: Callable[[Iterable[Any], Any], Any],
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Any = None,
    from_dumpable_context: Any = None,
    flatten_with_keys_fn: Callable[[Any], Flattened] | None = None,
) -> None:
    """Make a class a container. The other options serve `treespec_dumps`, which webml lacks."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as a pytree node")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)


def _dict_flatten(mapping: dict[Any, Any]) -> Flattened:
    return list(mapping.values()), list(mapping)


def _dict_flatten_with_keys(mapping: dict[Any, Any]) -> Flattened:
    return [(MappingKey(key), value) for key, value in mapping.items()], list(mapping)


def _dict_unflatten(values: Iterable[Any], keys: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _register(
    cls: Any,
    context: Callable[[Any], Any],
    build: Callable[[Iterable[Any], Any], Any],
    keyed: Callable[[Any], list[Any]],
) -> None:
    register_pytree_node(
        cls,
        lambda node: ([child for _, child in keyed(node)], context(node)),
        build,
        flatten_with_keys_fn=lambda node: (keyed(node), context(node)),
    )


def _by_index(node: Any) -> list[Any]:
    return [(SequenceKey(index), child) for index, child in enumerate(node)]


def _by_key(node: Any) -> list[Any]:
    return _dict_flatten_with_keys(node)[0]


def _by_field(node: Any) -> list[Any]:
    return [(GetAttrKey(name), child) for name, child in zip(node._fields, node, strict=True)]


_register(tuple, lambda node: None, lambda items, _: tuple(items), _by_index)
_register(list, lambda node: None, lambda items, _: list(items), _by_index)
_register(deque, lambda node: node.maxlen, deque, _by_index)
_register(Size, lambda node: None, lambda items, _: tuple(items), _by_index)
_register(namedtuple, type, lambda items, kind: kind(*items), _by_field)
_register(dict, list, _dict_unflatten, _by_key)
_register(OrderedDict, list, lambda *parts: OrderedDict(_dict_unflatten(*parts)), _by_key)
_register(
    defaultdict,
    lambda node: [node.default_factory, list(node)],
    lambda items, context: defaultdict(context[0], _dict_unflatten(items, context[1])),
    _by_key,
)


def _definition(tree: Any, is_leaf: IsLeaf) -> NodeDef | None:
    """Return how to take `tree` apart, or None for a leaf."""
    if is_leaf is not None and is_leaf(tree):
        return None
    is_named = isinstance(tree, tuple) and hasattr(tree, "_fields")
    return SUPPORTED_NODES.get(type(tree)) or (SUPPORTED_NODES[namedtuple] if is_named else None)


@dataclass
class TreeSpec:
    """A tree without its leaves. That of a leaf has the type None."""

    type: Any
    context: Any
    children_specs: list[TreeSpec]

    def __post_init__(self) -> None:
        self.num_children = len(self.children_specs)
        self.num_nodes: int = 1 + sum(each.num_nodes for each in self.children_specs)
        self.num_leaves: int = self.is_leaf() + sum(each.num_leaves for each in self.children_specs)

    def is_leaf(self) -> bool:
        """Tell whether the whole tree is one leaf."""
        return self.type is None

    def children(self) -> list[TreeSpec]:
        """Return the specs of the children."""
        return list(self.children_specs)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """Build the tree around these leaves."""
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"the tree has {self.num_leaves} leaves, but got {len(leaves)}")
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.is_leaf():
            return next(leaves)
        children = [each._build(leaves) for each in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """Return the parts of `tree` that lie where this spec has its leaves."""
        if self.is_leaf():
            return [tree]
        definition = _definition(tree, None)
        if definition is None or definition.type is not self.type:
            raise ValueError(f"the trees differ: expected {self.type}, but got {type(tree)}")
        children, context = definition.flatten_fn(tree)
        if self.type in (dict, OrderedDict) and set(context) == set(self.context):
            children, context = [tree[key] for key in self.context], self.context
        if (len(children), context) != (self.num_children, self.context):
            raise ValueError(f"the trees differ in the size or the keys of a {self.type.__name__}")
        pairs = zip(self.children_specs, children, strict=True)
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]


def tree_is_leaf(tree: Any, is_leaf: IsLeaf = None) -> bool:
    """Tell whether `tree` is no container."""
    return _definition(tree, is_leaf) is None


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """Return the leaves and the spec."""
    definition = _definition(tree, is_leaf)
    if definition is None:
        return [tree], TreeSpec(None, None, [])
    children, context = definition.flatten_fn(tree)
    parts = [tree_flatten(child, is_leaf) for child in children]
    spec = TreeSpec(definition.type, context, [spec for _, spec in parts])
    return [leaf for leaves, _ in parts for leaf in leaves], spec


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    """The inverse of `tree_flatten`."""
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """Return the leaves."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    """Return the spec."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """Return a tree of `func` of each leaf, and of what lies at its place in the other trees."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """Call `func` as `tree_map` does, and return `tree` itself."""
    tree_map(func, tree, *rests, is_leaf=is_leaf)
    return tree


def tree_map_only(kind: Any, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Map the leaves that are of a type, or for which a function is true."""
    is_predicate = callable(kind) and not isinstance(kind, type)
    chosen = kind if is_predicate else lambda leaf: isinstance(leaf, kind)
    return tree_map(lambda leaf: func(leaf) if chosen(leaf) else leaf, tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    """Tell whether `pred` holds for every leaf."""
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    """Tell whether `pred` holds for some leaf."""
    return any(map(pred, tree_leaves(tree, is_leaf)))


def tree_leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[tuple[Any, ...], Any]]:
    """Return each leaf after the keys that lead to it."""
    definition = _definition(tree, is_leaf)
    if definition is None:
        return [((), tree)]
    if definition.flatten_with_keys_fn is None:
        raise ValueError(f"{definition.type} was registered without flatten_with_keys_fn")
    return [
        ((key, *path), leaf)
        for key, child in definition.flatten_with_keys_fn(tree)[0]
        for path, leaf in tree_leaves_with_path(child, is_leaf)
    ]


def tree_flatten_with_path(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """Return `tree_leaves_with_path` and the spec."""
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Callable[..., Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Return a tree of `func(path, leaf)`."""
    pairs, spec = tree_flatten_with_path(tree, is_leaf)
    return spec.unflatten(func(*pair) for pair in pairs)


def keystr(path: Iterable[Any]) -> str:
    """Write a path as Python would index with it."""
    return "".join(map(str, path))
