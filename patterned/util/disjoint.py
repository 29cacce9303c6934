"""Union and find."""


class DisjointSets:
    """Sets of the integers from 0, which can be joined."""

    def __init__(self) -> None:
        self._parent: list[int] = []

    def add(self, count: int) -> range:
        """Some new members, each in a set of its own."""
        members = range(len(self._parent), len(self._parent) + count)
        self._parent += members
        return members

    def find(self, member: int) -> int:
        parent = self._parent
        while parent[member] != member:
            parent[member] = parent[parent[member]]
            member = parent[member]
        return member

    def join(self, a: int, b: int) -> None:
        self._parent[self.find(b)] = self.find(a)
