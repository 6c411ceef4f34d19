"""`%%cuscope` and the cells' lines, under a real kernel."""

import nbformat
import pytest
from conftest import LIBRARIES
from nbclient import NotebookClient

CELLS = {
    "start": f"import sys; sys.path.insert(0, {str(LIBRARIES)!r})\nimport cuscope, gpu\ngpu.start()",
    "define": "def work():\n    gpu.launch('defined')",
    "magic": "%%cuscope trace\n\nwork()\ngpu.launch('own')\nkept = 6 * 7\nkept",
    "lines": "for it in trace.view('lines', sort='file'):\n"
    "    if it['gpu_ns']: print(it['file'], it['line'], it['source'])",
    "filter": "trace.view('kernels', line='In[2]:2')",
    "fails": "%%cuscope failed\nwork()\n1 / 0",
    "quiet": "%%cuscope --quiet\nprint(kept, len(failed.table('kernels')))",
    "misuse": "%%cuscope some/folder\nwork()",
    "progress": "cuscope._progress.SHOW_AFTER_SECONDS = 0\n"
    "with cuscope._progress.shown(True, 'Reading') as show:\n    show(0.5)",
}


@pytest.fixture(scope="module")
def outputs():
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS.values()]
    NotebookClient(nbformat.v4.new_notebook(cells=cells), allow_errors=True, timeout=120).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, cells)}


def test_a_recorded_cell_shows_its_value_and_then_the_page(outputs):
    value, page = (output.data for output in outputs["magic"])
    assert value["text/plain"] == "42" and page["text/html"].startswith("<div><iframe")


def test_lines_have_their_cells_number_and_text(outputs):
    shown = "".join(output.text for output in outputs["lines"]).splitlines()
    assert shown == ["In[2] 2 gpu.launch('defined')", "In[3] 4 gpu.launch('own')"]
    (table,) = (output.data["text/html"] for output in outputs["filter"])
    assert ">defined</td>" in table and ">own</td>" not in table


def test_a_cell_that_fails_shows_its_error_and_keeps_its_trace(outputs):
    assert [output.ename for output in outputs["fails"]] == ["ZeroDivisionError"]
    assert "".join(output.text for output in outputs["quiet"]) == "42 1\n"


def test_a_wrong_argument_gets_the_usage(outputs):
    assert "a folder goes after -o\nusage: %%cuscope" in "".join(
        it.text for it in outputs["misuse"]
    )


def test_progress_leaves_nothing_in_the_output(outputs):
    assert [output.data["text/html"] for output in outputs["progress"]] == [""]
