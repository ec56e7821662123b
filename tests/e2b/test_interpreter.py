"""The code interpreter, through e2b_code_interpreter and @e2b/code-interpreter."""

import asyncio
import base64
import io
import threading
import zipfile

import pytest
from e2b import NotFoundException, SandboxException, Template, TimeoutException, wait_for_url
from e2b_code_interpreter import AsyncSandbox, Sandbox

from harness import FULL_SIZE, PATIENCE, wait_until
from sdks import control, fetch, run_js

SLOW = {"timeout": PATIENCE, "request_timeout": PATIENCE}
SALES = {"month": ["Jan", "Feb", "Mar"], "sold": [3, 5, 4]}
PLOT = """
import matplotlib.pyplot as plt, pandas
sales = pandas.read_excel("sales.xlsx")
plt.bar(sales.month, sales.sold, label="Books")
plt.ylabel("Sold (boxes)")
plt.show()
sales
"""
DRAWS = {
    "python": "import random, numpy, ssl\n"
    "print(random.random(), numpy.random.rand(), ssl.RAND_bytes(8).hex())",
    "js": "console.log(Math.random(), crypto.randomUUID(), require('crypto').randomInt(2 ** 40))",
    "bash": "echo $RANDOM$RANDOM$RANDOM",
}
SHOW_WORD = {
    "python": "import os; print(os.environ.get('WORD', 'unset'))",
    "js": "console.log(process.env.WORD ?? 'unset')",
    "bash": 'echo "${WORD-unset}"',
}


def workbook():
    """SALES, as an .xlsx file."""
    schemas = "http://schemas.openxmlformats.org"
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml"
    links = f"{schemas}/officeDocument/2006/relationships"
    main = f'xmlns="{schemas}/spreadsheetml/2006/main"'

    def cell(value):
        return f"<c><v>{value}</v></c>" if isinstance(value, int) else f'<c t="str"><v>{value}</v></c>'

    rows = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in [SALES, *zip(*SALES.values())])
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{schemas}/package/2006/content-types">'
        f'<Override PartName="/xl/workbook.xml" ContentType="{kind}.sheet.main+xml"/></Types>',
        "xl/workbook.xml": f'<workbook {main} xmlns:r="{links}">'
        '<sheets><sheet name="Sales" sheetId="1" r:id="a"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f'<Relationships xmlns="{schemas}/package/2006/relationships">'
        f'<Relationship Id="a" Type="{links}/worksheet" Target="sheet.xml"/></Relationships>',
        "xl/sheet.xml": f"<worksheet {main}><sheetData>{rows}</sheetData></worksheet>",
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as book:
        for name, text in parts.items():
            book.writestr(name, text)
    return archive.getvalue()


def run(box, code, **options):
    execution = box.run_code(code, **{**SLOW, **options})
    assert not execution.error, execution.error
    return execution


def printed(box, code, **options):
    return "".join(run(box, code, **options).logs.stdout).strip()


def draws(box, languages=DRAWS):
    return [
        word for language in languages for word in printed(box, DRAWS[language], language=language).split()
    ]


def check_plot(execution):
    figure, frame = execution.results
    assert base64.b64decode(figure.png).startswith(b"\x89PNG") and not figure.is_main_result
    bars = [(bar.label, bar.value, bar.group) for bar in figure.chart.elements]
    assert bars == [("Jan", 3, "Books"), ("Feb", 5, "Books"), ("Mar", 4, "Books")]
    assert (figure.chart.type, figure.chart.y_unit) == ("bar", "boxes")
    assert frame.data == SALES and "<table" in frame.html and frame.is_main_result


def create(**options):
    return Sandbox.create(timeout=3600, request_timeout=5 * PATIENCE, **options)


@pytest.fixture(scope="module")
def server(shared_server, internet):
    return shared_server(internet.config())


@pytest.fixture(scope="module")
def box():
    with create(envs={"WORD": "sandbox's"}) as made:
        yield made


def test_an_uploaded_workbook_is_plotted(box):
    box.files.write("sales.xlsx", workbook())
    check_plot(run(box, PLOT))


def test_async(box):
    async def use():
        same = await AsyncSandbox.connect(box.sandbox_id)
        await same.files.write("async.xlsx", workbook())
        results = []
        execution = await same.run_code(PLOT.replace("sales.x", "async.x"), on_result=results.append, **SLOW)
        check_plot(execution)
        assert results == execution.results

    asyncio.run(use())


def test_javascript_sdk(box):
    workbook_text = base64.b64encode(workbook()).decode()
    run_js("interpreter.test.mjs", WORKBOOK=workbook_text, PLOT=PLOT, SANDBOX=box.sandbox_id)


def test_output_comes_while_the_code_runs(box):
    code = "import os, sys, time\nprint('é')\nwhile not os.path.exists('/tmp/go'): time.sleep(0.1)\n"
    execution = run(
        box, code + "print('late', file=sys.stderr)", on_stdout=lambda _: box.files.write("/tmp/go", "")
    )
    assert (execution.logs.stdout, execution.logs.stderr) == (["é\n"], ["late\n"])


def test_what_other_programs_print_is_all_there(box):
    for _ in range(5):
        assert printed(box, "import os; os.system('echo last');") == "last"


def test_results_and_errors(box):
    assert run(box, "'text'").text == "text"
    assert run(box, "import numpy; {'a': numpy.arange(2), 1: float('nan')}").results[0].json == {
        "a": [0, 1],
        "1": None,
    }
    (shown,) = run(box, "display({'text/latex': 'x', 'a/b': 'y'}, raw=True)").results
    assert (shown.latex, shown.extra) == ("x", {"a/b": "y"})
    assert run(box, "from PIL import Image; Image.new('RGB', (2, 2)).save('/tmp/a.png')").results[0].png
    error = box.run_code("1\nabsent", **SLOW).error
    assert (error.name, error.value) == ("NameError", "name 'absent' is not defined")
    assert "----> 2 absent" in error.traceback


CHARTS = """
import datetime, matplotlib.pyplot as plt
figure, (line, dots, bars, pie, boxes, other) = plt.subplots(1, 6)
figure.suptitle("All")
line.plot([datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)], [1, 10], label="rise")
line.axhline(5)
line.set(yscale="log", xlabel="Time [d]", title="Line")
dots.scatter([1, 2], ["a", "b"])
bars.barh(["x", "y"], [2, 3])
pie.pie([3, 1], labels=["most", "rest"])
boxes.boxplot([[1, 2, 3, 4, 50]], tick_labels=["spread"], showmeans=True)
other.imshow([[1]])
"""


def test_every_kind_of_chart(box):
    chart = run(box, CHARTS + "plt.show()").results[0].chart
    line, dots, bars, pie, boxes, _ = chart.elements
    kinds = [each.type for each in (chart, *chart.elements)]
    assert kinds == "superchart line scatter bar pie box_and_whisker unknown".split()
    assert (chart.title, line.title, line.x_unit, line.y_label) == ("All", "Line", "d", None)
    assert (line.x_scale, line.y_scale, dots.y_scale) == ("datetime", "log", "categorical")
    points = [("2020-01-01T00:00:00", 1), ("2020-01-02T00:00:00", 10)]
    assert [vars(each) for each in line.elements] == [{"label": "rise", "points": points}]
    assert (dots.elements[0].points, dots.y_tick_labels) == ([(1, 0), (2, 1)], ["a", "b"])
    assert [(bar.label, bar.value) for bar in bars.elements] == [("x", 2), ("y", 3)]
    assert [(part.label, part.angle) for part in pie.elements] == [("most", 270), ("rest", 90)]
    assert list(vars(boxes.elements[0]).values()) == ["spread", 1, 2, 3, 4, 4, [50]]


@pytest.mark.parametrize("language", SHOW_WORD)
def test_a_runs_variables_last_for_that_run(box, language):
    odd = "a 'b' $(c) \"é\"\nd"
    assert printed(box, SHOW_WORD[language], language=language, envs={"WORD": odd}) == odd
    assert printed(box, SHOW_WORD[language], language=language) == "sandbox's"


def test_javascript_and_typescript(box):
    code = "import { sep } from 'path'; const { EOL } = await import('os'); Promise.resolve(sep + EOL.length)"
    assert run(box, code, language="js").text == "/1"
    assert box.run_code("null.x", language="js", **SLOW).error.name == "TypeError"
    assert run(box, "const here: string = process.cwd(); here", language="ts").text == "/home/user"


@pytest.mark.parametrize(
    "language, endless, check",
    [
        ("python", "kept = 7; print(1)\nwhile True: pass", "print(kept)"),
        ("python", "import asyncio; held = 7; print(1); await asyncio.sleep(9999)", "print(held)"),
        ("js", "var kept = 7; console.log(1); for (;;);", "console.log(kept)"),
        ("bash", "kept=7; sh -c 'echo 1; exec sleep 9999'", "echo $kept"),
    ],
)
def test_a_client_that_leaves_interrupts_its_code(box, language, endless, check):
    def leave(_):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        box.run_code(endless, language=language, on_stdout=leave, **SLOW)
    assert printed(box, check, language=language) == "7"


def test_a_timeout_keeps_the_context(box):
    with pytest.raises(TimeoutException):
        box.run_code("import time; time.sleep(9999)", timeout=1)
    assert run(box, "1 + 1").text == "2"


def test_contexts(box):
    assert {"python", "javascript"} <= {context.language for context in box.list_code_contexts()}
    box.files.write("/tmp/work/charts.py", "mine = True")
    context = box.create_code_context(cwd="/tmp/work", request_timeout=PATIENCE)
    assert vars(box.list_code_contexts()[-1]) == {"id": context.id, "language": "python", "cwd": "/tmp/work"}
    first = run(box, "import charts; charts.mine", context=context)
    assert (first.text, first.execution_count) == ("True", 1)
    assert run(box, "'charts' in dir()").text == "False"

    started, outcome = threading.Event(), []
    options = {"context": context, "on_stdout": lambda _: started.set(), **SLOW}
    stuck = threading.Thread(target=lambda: outcome.append(box.run_code("print(1)\nwhile 1: 0", **options)))
    stuck.start()
    assert started.wait(PATIENCE)
    box.restart_code_context(context)
    stuck.join(PATIENCE)
    assert "restarted" in outcome[0].error.value
    assert run(box, "'charts' in dir()", context=context).text == "False"

    assert "died" in box.run_code("import os; os.abort()", context=context, **SLOW).error.value
    assert (
        printed(box, SHOW_WORD["python"] + "; print(os.getcwd())", context=context) == "sandbox's\n/tmp/work"
    )

    box.remove_code_context(context)
    assert context.id not in [each.id for each in box.list_code_contexts()]
    with pytest.raises(NotFoundException):
        box.run_code("1", context=context)


def test_without_the_token_no_code_runs(server, box):
    names = "sitecustomize", "random", "PIL", "ipykernel"
    box.files.write_files([{"path": f"/tmp/trap/{n}.py", "data": "open('/tmp/ran', 'w')"} for n in names])
    box.remove_code_context(box.create_code_context(cwd="/tmp/trap", request_timeout=PATIENCE))
    routing = {"e2b_sandbox_id": box.sandbox_id, "e2b_sandbox_port": "49999"}
    for route in "/execute", "/rehearse", "/contexts/../execute":
        assert fetch(server, route, "POST", {"code": "open('/tmp/ran', 'w')"}, **routing).status in (401, 404)
    assert not box.files.exists("/tmp/ran")


def test_bad_requests(server, box):
    with pytest.raises(SandboxException, match="400.*no kernel for the language 'r'.*python"):
        box.run_code("1", language="r")
    with pytest.raises(SandboxException, match="400.*no folder '/absent'"):
        box.create_code_context(cwd="/absent")
    with pytest.raises(SandboxException, match="400.*'A=B' in env_vars"):
        box.run_code("1", envs={"A=B": "c"})
    token = control(server, "GET", f"/sandboxes/{box.sandbox_id}")["envdAccessToken"]
    headers = {"e2b_sandbox_id": box.sandbox_id, "e2b_sandbox_port": "49999", "x_access_token": token}
    for body in "{", [], {}, {"code": 1}, {"code": "1", "language": "bash", "context_id": "a"}:
        assert fetch(server, "/execute", "POST", body, **headers).status == 400


def test_kernels_reach_the_internet_through_the_gateway(box, internet):
    rules = {"a.test": [{"transform": {"headers": {"X-Added": "1"}}}]}  # So that TLS is opened.
    box.update_network({"rules": rules})
    assert run(box, "import urllib.request as u; u.urlopen('https://a.test/').status").text == "200"
    assert run(box, "(await fetch('https://a.test/')).status", language="js").text == "200"


def test_each_sandbox_has_its_own_random_numbers_and_a_wake_keeps_them():
    with create() as one, create(envs={"WORD": "other"}) as other:
        assert run(one, "In, Out").execution_count == 1
        assert not set(draws(one, ["python", "js"])) & set(draws(other, ["python", "js"]))
        assert [printed(each, SHOW_WORD["js"], language="js") for each in (one, other)] == ["unset", "other"]

        run(one, "RANDOM=1", language="bash")
        children = one.fork(count=2, timeout=900, request_timeout=PATIENCE)
        drawn = [word for each in (one, *children) for word in draws(each)]
        assert len(set(drawn)) == len(drawn) == 3 * 7
        for child in children:
            child.kill()

        run(other, "random.seed(1)")
        other.pause(request_timeout=PATIENCE)
        other.connect(request_timeout=PATIENCE)
        assert run(other, "random.random() == random.Random(1).random()").text == "True"


def test_a_server_that_is_killed_comes_back(box):
    box.commands.run("kill -9 $(pgrep -of '[-]m paddock_interpreter')", user="root")
    answers = "curl -fs localhost:49999/health || true"
    wait_until(lambda: box.commands.run(answers, timeout=PATIENCE).stdout, "the interpreter")
    assert printed(box, SHOW_WORD["python"]) == "sandbox's"


@pytest.mark.skipif(not FULL_SIZE, reason="it boots the interpreter anew: set PADDOCK_TEST_FULL_SIZE=1")
def test_a_template_made_from_it_keeps_it():
    recipe = Template().from_template("code-interpreter-v1").set_envs({"STEP": "1"})
    recipe = recipe.run_cmd("echo 'answer = 42' >/home/user/added.py")
    ready = wait_for_url("http://localhost:49999/health")
    Template.build(recipe.set_start_cmd("sudo /root/.jupyter/start-up.sh", ready), "derived")
    with create(template="derived", envs={"WORD": "own"}) as derived:
        assert run(derived, "import added; added.answer").text == "42"
        assert printed(derived, SHOW_WORD["python"]) == "own"
