"""A logger plugin for Snakemake, through which reprokit learns the jobs of a pipeline.

It writes a line of JSON as each job starts and as it finishes. Every start of Snakemake imports it,
also in an environment without reprokit, so it stands alone.
"""

import json
import logging
import os
import re
from dataclasses import dataclass, field
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.settings import LogHandlerSettingsBase

_REMARK = re.compile(
    r"(.*) \((pipe|service|nodelocal|update|before update|cached|access: .*|.* storage( uri)?)\)"
)
"""What Snakemake puts after a path that it shows."""


@dataclass
class LogHandlerSettings(LogHandlerSettingsBase):
    copy: str = field(
        default=".",
        metadata={"help": "The pipeline's copy. A job with an output elsewhere is refused."},
    )
    file: str = field(default="jobs.jsonl", metadata={"help": "Where to list the jobs."})


class LogHandler(LogHandlerBase):
    writes_to_stream = writes_to_file = has_formatter = needs_rulegraph = False
    has_filter = True
    settings: LogHandlerSettings

    def __post_init__(self) -> None:
        from snakemake.logging import logger

        # A handler is called later and in another thread. The logger's filter can stop a job.
        logger.addFilter(self._note)

    def emit(self, record: logging.LogRecord) -> None:
        """Do nothing, since the filter has seen the record already."""

    def _note(self, record: Any) -> bool:
        event = getattr(record, "event", None)
        if event == LogEvent.JOB_INFO:
            self._start(record)
        elif event == LogEvent.JOB_FINISHED and not self.common_settings.dryrun:
            self._write({"finished": record.job_id})
        return True

    def _start(self, job: Any) -> None:
        outputs = list(map(self._file, job.output))
        logs = list(map(self._file, [*job.log, *filter(None, [job.benchmark])]))
        for file in (*outputs, *logs):
            if os.path.isabs(file["path"]) or "storage" in file["remark"]:
                self._refuse(job.rule_name, file["path"])
        if not self.common_settings.dryrun:
            started = {
                "number": job.jobid,
                "rule": job.rule_name,
                "wildcards": {name: str(value) for name, value in job.wildcards.items()},
                "inputs": list(map(self._file, job.input)),
                "outputs": outputs,
                "logs": logs,
                "threads": job.threads,
                "command": job.shellcmd,
                "started": job.created,
            }
            self._write({"started": started})

    def _refuse(self, rule: str, path: str) -> None:
        refusal = (
            f"the rule {rule} writes {path}, which lies outside the pipeline's folder, so that a "
            "copy would overwrite it; give it a relative path"
        )
        self._write({"refused": refusal})
        raise WorkflowError(refusal)

    def _file(self, shown: str) -> dict[str, str]:
        """Return a file's path, counted from the copy if it lies there, and the remark on it."""
        found = _REMARK.fullmatch(shown)
        path, remark = found.group(1, 2) if found else (shown, "")
        if "storage" not in remark:
            folder, name = os.path.split(os.path.abspath(path))
            path, copy = os.path.join(os.path.realpath(folder), name), self.settings.copy
            if os.path.commonpath([path, copy]) == copy:
                path = os.path.relpath(path, copy)
        return {"path": path, "remark": remark}

    def _write(self, entry: dict[str, Any]) -> None:
        with open(self.settings.file, "a") as file:
            print(json.dumps(entry), file=file)
