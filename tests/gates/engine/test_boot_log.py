"""The logs are written after vLLM's source, since tensor parallel needs two GPUs."""

import re

from gates.engine.vllm.profile import Vllm
from tests.support import DATA

WORKER = "(Worker_TP1 pid=211) ERROR 03-02 10:00:01 [multiproc_executor.py:870]"
CORE = "(EngineCore pid=140) ERROR 03-02 10:00:03 [core.py:1108]"


def test_a_workers_own_error_is_found_behind_its_wrappers():
    log = f"""{WORKER} WorkerProc failed to start.
{WORKER} Traceback (most recent call last):
{WORKER} AssertionError: 5120 is not divisible by the group size
{CORE} EngineCore failed to start.
{CORE} Exception: WorkerProc initialization failed due to an exception in a background process.
(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above."""

    assert "5120 is not divisible" in Vllm().explain(log)


def test_a_warning_about_the_context_is_not_the_cause_of_a_crash():
    log = f"""WARNING 03-02 09:58:00 [model.py:2100] User-specified max_model_len (262144) is \
greater than the derived max_model_len (max_position_embeddings=131072). This may lead to errors.
{WORKER} WorkerProc hit an exception.
{WORKER} RuntimeError: CUDA error: an illegal memory access was encountered
{CORE} EngineCore encountered a fatal error.
{CORE} RuntimeError: cancelled"""

    cause = Vllm().explain(log)

    assert "illegal memory access" in cause and "max" not in cause


def test_a_log_from_a_terminal_reads_as_any_other():
    plain = (DATA / "recorded" / "boot-ngram.log").read_text()
    plain += "\nERROR 12-25 05:00:00 [core.py:1] ValueError: the real cause"
    plain += (
        "\nWARNING 12-25 05:00:01 [core.py:2] CUDA out of memory, so it tries a smaller batch\n"
    )
    marks = r"^(.*)\b(INFO|WARNING|ERROR) (\S+ \S+) (\[\S+\])"
    coloured = r"\033[0;36m\1\033[0;0m\033[32m\2\033[0m \033[90m\3\033[0m \033[90m\4\033[0m"
    from_terminal = re.sub(marks, coloured, plain, flags=re.MULTILINE).replace("\n", "\r\n")

    for read in (Vllm().explain, Vllm().start_seconds, Vllm().settings, Vllm().logged_arguments):
        assert read(plain) and read(from_terminal) == read(plain)
