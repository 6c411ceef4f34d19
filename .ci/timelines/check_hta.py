"""HolisticTraceAnalysis must get our own figures from the JSON that we export.

usage: check_hta.py CUSCOPE TRACE FOLDER
"""

import json
import os
import subprocess
import sys
import warnings
from typing import Any

os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
warnings.simplefilter("ignore", FutureWarning)

from hta.trace_analysis import TraceAnalysis  # noqa: E402


def main() -> int:
    cuscope, trace, folder = sys.argv[1:]

    def ours(view: str, *flags: str) -> Any:
        command = [cuscope, "report", trace, "--view", view, "--format", "json", *flags]
        return json.loads(subprocess.check_output(command))

    subprocess.check_call([cuscope, "export", trace, "--to", "chrome", "-o", folder + "/"])
    analysis = TraceAnalysis(trace_dir=folder, include_last_profiler_step=True)
    temporal = analysis.get_temporal_breakdown(visualize=False).set_index("rank")
    _, kernels = analysis.get_gpu_kernel_breakdown(
        visualize=False, duration_ratio=1, num_kernels=10_000, include_memory_kernels=False
    )

    gpus = ours("utilization")
    figures = [("ranks", len(gpus), len(temporal))]
    for gpu in gpus:
        rank = gpu["rank"] or 0
        for key, column in [("span", "kernel"), ("idle", "idle"), ("compute", "compute")]:
            theirs = temporal.loc[rank, f"{column}_time(us)"]
            figures.append((f"rank {rank} {key}", gpu[f"{key}_ns"], round(theirs * 1000)))
        rows = ours("kernels", "--rank", str(rank))
        table = kernels[kernels["rank"] == rank].set_index("name")
        figures.append((f"rank {rank} names", len(rows), len(table)))
        for row in rows:
            for key, column in [("total", "sum"), ("min", "min"), ("max", "max")]:
                theirs = table.loc[row["name"], f"{column} (us)"]
                what = f"rank {rank} {key} of {row['name']}"
                figures.append((what, row[f"{key}_ns"], round(theirs * 1000)))

    wrong = [figure for figure in figures if figure[1] != figure[2]]
    for what, our, their in wrong:
        print(f"FAIL {what}: ours {our}, theirs {their}")
    print(f"{trace}: {len(figures) - len(wrong)} of {len(figures)} figures are equal")
    return 1 if wrong or not gpus else 0


if __name__ == "__main__":
    sys.exit(main())
