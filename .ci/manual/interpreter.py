"""Runs a page's Python blocks in one namespace. Each line in is a block, each line out a result."""

import contextlib
import io
import json
import os
import sys
import traceback


def main() -> None:
    # Output that a block writes straight to the descriptor must not mix with the results.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    namespace: dict[str, object] = {"__name__": "__main__"}
    for request in sys.stdin:
        printed, status = io.StringIO(), 0
        with contextlib.redirect_stdout(printed):
            try:
                exec(compile(json.loads(request), "<block>", "exec"), namespace)
            except Exception:
                traceback.print_exc(file=printed)
                status = 1
        print(json.dumps([status, printed.getvalue()]), file=results, flush=True)


if __name__ == "__main__":
    main()
