"""Ways to recurse without end, most of them through the interpreter's C code."""

import webml


class Echo:
    def __call__(self):
        return self()


class Mirror:
    @property
    def value(self):
        return self.value

    def __getattr__(self, name):
        return self.other

    def __repr__(self):
        return repr([self])

    def __add__(self, other):
        return self + other


class Loop(webml.nn.Module):
    def forward(self, x):
        return self(x)


def plain():
    return plain()


def mapped(_=None):
    return list(map(mapped, [0]))


def nested():
    yield from nested()


def depth(levels):
    return 0 if levels == 0 else depth(levels - 1) + 1


def recurse_endlessly():
    """Return how deep an ordinary function may still go."""
    mirror = Mirror()
    ways = [plain, mapped, Echo(), lambda: list(nested()), lambda: Loop()(0)]
    ways += [lambda: mirror.value, lambda: mirror.other, lambda: repr(mirror), lambda: mirror + 1]
    for endless in ways:
        try:
            endless()
        except RecursionError:
            continue
        raise AssertionError(f"{endless} ended")
    return depth(800)
