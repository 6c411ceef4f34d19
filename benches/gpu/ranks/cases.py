"""The jobs of several ranks that are run on a real card, and what a report has to say of each."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    name: str
    launcher: str
    wrap: str
    ranks: int
    fault: str = ""
    guilty: int | None = None
    # The kind of the expected first finding. With None, no finding in judge.py's VERDICTS may appear.
    kind: str | None = None
    # How the run is ended. If it contains "look", a report on the live job is made first. If it is
    # empty, the job ends by itself.
    ending: str = ""
    # Text that the finding's evidence must have on the rank's death, where no line of job.py is marked.
    death: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    # For `cuscope record`.
    flags: str = ""

    @property
    def is_timed(self) -> bool:
        """Whether other jobs on the card would change its verdict."""
        return self.kind != "hang" and self.wrap != "census"


SLURM = {"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}
EAGER = {"EAGER": "1"}

CASES = [
    Case("census-split", "torchrun", "census", 4, variables=EAGER),
    Case("census-slurm", "spawn", "census", 4, variables=SLURM),
    Case(
        "census-nonblocking",
        "spawn",
        "census",
        4,
        variables={"TORCH_NCCL_USE_COMM_NONBLOCKING": "1"},
    ),
    Case("healthy-ddp", "torchrun", "ddp", 3),
    Case("healthy-fsdp", "spawn", "fsdp", 4),
    Case("healthy-interrupted", "torchrun", "fsdp", 3, ending="interrupt"),
    Case("healthy-killed", "spawn", "ddp", 4, ending="kill"),
    Case("sleep-ddp", "torchrun", "ddp", 3, "sleep", 1, "straggler"),
    Case("sleep-fsdp", "spawn", "fsdp", 4, "sleep", 3, "straggler", variables=SLURM),
    Case("work-ddp", "spawn", "ddp", 3, "extra-work", 0, "straggler"),
    Case("work-fsdp", "torchrun", "fsdp", 3, "extra-work", 2, "straggler"),
    Case("slow", "torchrun", "ddp", 3, "slow", 1, "straggler"),
    Case("stuck-killed", "torchrun", "ddp", 4, "stuck", 2, "hang", "look kill"),
    Case("stuck-interrupted", "spawn", "fsdp", 3, "stuck", 0, "hang", "interrupt"),
    Case("stuck-timed-out", "torchrun", "ddp", 3, "stuck", 1, "hang", variables={"TIMEOUT": "15"}),
    Case("stuck-early", "torchrun", "ddp", 3, "stuck-early", 2, "hang", "kill"),
    Case("skip-ddp", "torchrun", "ddp", 3, "skip", 1, "hang", "kill"),
    Case("skip-fsdp", "spawn", "fsdp", 4, "skip", 2, "hang", "kill"),
    Case("wrong-size", "spawn", "ddp", 3, "wrong-size", 2, "hang", "kill"),
    Case("wrong-operation", "torchrun", "fsdp", 3, "wrong-operation", 0, "hang", "kill"),
    Case("spin", "spawn", "ddp", 3, "spin", 1, "hang", "kill", flags="--hang-timeout 4s"),
    Case("raise", "spawn", "fsdp", 3, "raise", 2, "hang", "kill", "exited with status 1"),
    Case("exit", "torchrun", "fsdp", 3, "exit", 1, "hang", "kill"),
    Case("return", "torchrun", "ddp", 3, "return", 2, "hang", "kill", "exited with status 0"),
    Case("killed", "spawn", "ddp", 4, "kill", 1, "hang", "kill", "SIGKILL"),
]
