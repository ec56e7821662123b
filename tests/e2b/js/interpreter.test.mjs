import assert from "node:assert/strict";
import { test } from "node:test";
import { Sandbox } from "@e2b/code-interpreter";

const { PLOT, SANDBOX, WORKBOOK } = process.env;
const slow = { timeoutMs: 300_000, requestTimeoutMs: 300_000 };

test("an uploaded workbook is plotted in a new sandbox", async (t) => {
  const sandbox = await Sandbox.create(slow);
  t.after(() => sandbox.kill());
  await sandbox.files.write("sales.xlsx", new Blob([Buffer.from(WORKBOOK, "base64")]));
  const { results, error, executionCount } = await sandbox.runCode(PLOT, slow);
  assert.equal(error, undefined);
  assert.equal(executionCount, 1);
  assert.equal(Buffer.from(results[0].png, "base64").toString("latin1", 1, 4), "PNG");
  assert.deepEqual(results[0].chart.elements.map((bar) => bar.value), [3, 5, 4]);
  assert.deepEqual(results[1].data, { month: ["Jan", "Feb", "Mar"], sold: [3, 5, 4] });
});

test("long text that is not ASCII arrives whole", async () => {
  const sandbox = await Sandbox.connect(SANDBOX);
  const { logs } = await sandbox.runCode("print('é🐎' * 50_000)", slow);
  assert.equal(logs.stdout.join(""), `${"é🐎".repeat(50_000)}\n`);
});

test("a context keeps its state through a timeout", async () => {
  const sandbox = await Sandbox.connect(SANDBOX);
  const context = await sandbox.createCodeContext({ language: "bash", cwd: "/tmp", ...slow });
  await sandbox.runCode("kept=7", { context, ...slow });
  await assert.rejects(sandbox.runCode("sleep 9999", { context, timeoutMs: 1000 }), { name: "TimeoutError" });
  assert.deepEqual((await sandbox.runCode("echo $kept $PWD", { context, ...slow })).logs.stdout, ["7 /tmp\n"]);
  await sandbox.removeCodeContext(context);
  // After a refusal the SDK leaves its timer running, and Node waits for that.
  await assert.rejects(sandbox.runCode("true", { context, requestTimeoutMs: 0 }), { name: "NotFoundError" });
});
