"""Runs one test function in a new Python, which is how a test gets a preload and its settings.

    python child.py FOLDER

tests/conftest.py puts the request in FOLDER, and reads the test's output from there. Starting
pytest would take several times as long as most tests do, so it is not even imported: the parent
has acted on the marks already. A test can take parameters that can be pickled, `tmp_path`,
`is_governed`, `capfd`, and the plain fixtures of its own file."""

import ast
import collections
import faulthandler
import importlib
import os
import pickle
import sys
import types

Captured = collections.namedtuple("Captured", "out err")
compared = collections.deque(maxlen=2)


class Decorator:
    """Any mark, with any arguments. It changes nothing."""

    kwargs = types.MappingProxyType({})

    def __getattr__(self, name):
        return self

    def __call__(self, *arguments, **options):
        is_applied = len(arguments) == 1 and isinstance(arguments[0], types.FunctionType)
        return arguments[0] if is_applied else self


class LazyPytest(types.ModuleType):
    """Enough to import a file of tests. Anything else, such as `raises`, loads the real one."""

    mark = param = fixture = Decorator()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules["pytest"] is self:
            del sys.modules["pytest"]
        return getattr(importlib.import_module("pytest"), name)


class Capture:
    """Sends stdout and stderr to files that can be read back, like pytest's `capfd`."""

    def __init__(self, folder):
        for descriptor, name in enumerate(Captured._fields, 1):
            file = os.open(f"{folder}/{name}", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            os.dup2(file, descriptor)
            os.close(file)
        self.offsets = {1: 0, 2: 0}

    def take(self, descriptor):
        text = os.pread(descriptor, os.fstat(descriptor).st_size, self.offsets[descriptor])
        self.offsets[descriptor] += len(text)
        return text.decode(errors="replace")

    def readouterr(self):
        return Captured(self.take(1), self.take(2))


def remember(value):
    compared.append(value)
    return value


def load(path):
    """Imports a file of tests, whose assertions will remember what they have compared."""

    def remembered(node):
        name = ast.copy_location(ast.Name("_remember", ast.Load()), node)
        return ast.copy_location(ast.Call(name, [node], []), node)

    with open(path) as file:
        tree = ast.parse(file.read(), path)
    for assertion in [node for node in ast.walk(tree) if isinstance(node, ast.Assert)]:
        for node in ast.walk(assertion.test):
            if isinstance(node, ast.Compare):
                node.left, *node.comparators = map(remembered, [node.left, *node.comparators])
    name = os.path.basename(path).removesuffix(".py")
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__, module._remember = path, remember
    exec(compile(tree, path, "exec"), vars(module))
    return module


def call(module, name, values):
    function = getattr(module, name)
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    for each in names:
        if each not in values:
            values[each] = call(module, each, values)
    return function(*(values[each] for each in names))


def main(folder):
    sys.modules["pytest"] = LazyPytest("pytest")
    with open(f"{folder}/request", "rb") as request:
        path, name = pickle.load(request)
        sys.path.insert(0, os.path.dirname(path))
        module = load(path)
        values = pickle.load(request)  # which may name the module's functions
    values["capfd"] = Capture(folder)
    faulthandler.enable()
    try:
        call(module, name, values)
    except AssertionError:
        print("Compared last:", *map(ascii, compared), sep="\n    ", file=sys.stderr)
        raise
    os.unlink(f"{folder}/request")  # A status of 0 alone would not show that the test ended.


if __name__ == "__main__":
    main(sys.argv[1])
