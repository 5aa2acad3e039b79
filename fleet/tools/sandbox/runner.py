"""Runs inside bubblewrap, under the operator's Python: sets the limits, then runs the code like a notebook cell."""

import ast
import os
import resource
import sys
import types

NEW_LINE = "\ufdd0"  # As in protocol.py, which cannot be imported from here.


def main() -> None:
    path, *limits = sys.argv[1:]
    for name, limit in zip(("RLIMIT_AS", "RLIMIT_NPROC", "RLIMIT_FSIZE"), map(int, limits)):  # noqa: B905
        hard = resource.getrlimit(getattr(resource, name))[1]
        if limit and not 0 <= hard < limit:
            resource.setrlimit(getattr(resource, name), (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = path
    sys.argv = [path]
    sys.path[0] = os.getcwd()
    try:
        with open(path, encoding="utf-8") as file:
            tree = compile(file.read(), path, "exec", ast.PyCF_ONLY_AST)
        assert isinstance(tree, ast.Module)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, path, "exec"), vars(module))
        if isinstance(last, ast.Expr):
            value = eval(compile(ast.Expression(last.value), path, "eval"), vars(module))
            if value is not None:
                print(NEW_LINE + (value if isinstance(value, str) else repr(value)))
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


if __name__ == "__main__":
    main()
