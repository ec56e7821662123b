import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { after, before, test } from "node:test";

import { CommandExitError, FileNotFoundError, Sandbox, SandboxNotRunningError, TimeoutError } from "e2b";

let sbx;
before(async () => (sbx = await Sandbox.create({ timeoutMs: 900_000, metadata: { "a b": "c&d" }, envs: { A: "b" } })));
after(() => sbx.kill());

const out = async (sandbox, command, options) => (await sandbox.commands.run(command, options)).stdout.trim();

test("commands", async () => {
  assert.equal(await out(sbx, "echo $A $B é", { envs: { B: "c" } }), "b c é");
  await assert.rejects(sbx.commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);
  await assert.rejects(sbx.commands.run("sleep 700", { timeoutMs: 1000 }), TimeoutError);

  const cat = await sbx.commands.run("cat", { background: true, stdin: true });
  await cat.sendStdin("one\n");
  const input = await sbx.commands.streamInput(cat.pid);
  await input.send("two\n");
  await input.close();
  await cat.closeStdin();
  assert.equal((await cat.wait()).stdout, "one\ntwo\n");
});

test("a terminal", async () => {
  let screen = "";
  const terminal = await sbx.pty.create({ cols: 90, rows: 20, onData: (data) => (screen += Buffer.from(data)) });
  await sbx.pty.resize(terminal.pid, { cols: 91, rows: 21 });
  await sbx.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(screen, /21 91/);
});

test("files, watches and signed URLs", async () => {
  await sbx.files.makeDir("watched");
  const { promise: seen, resolve } = Promise.withResolvers();
  const watch = await sbx.files.watchDir("watched", resolve, { recursive: true });
  const data = randomBytes(2_000_000);
  const written = await sbx.files.write([
    { path: 'watched/a "é"', data: new Blob([data]) },
    { path: "watched/b", data: "text" },
  ]);
  assert.deepEqual(written.map((entry) => entry.name), ['a "é"', "b"]);
  assert.equal((await seen).name, 'a "é"');
  await watch.stop();
  assert.ok(data.equals(await sbx.files.read(written[0].path, { format: "bytes" })));

  await sbx.files.write("zipped", new Blob([data]).stream(), { gzip: true });
  assert.ok(data.equals(await (await fetch(await sbx.downloadUrl("zipped"))).bytes()));
  const body = new FormData();
  body.append("file", new Blob(["sent"]), "by/form");
  assert.equal((await fetch(await sbx.uploadUrl(), { method: "POST", body })).status, 200);
  assert.equal(await sbx.files.read("by/form"), "sent");
  await assert.rejects(sbx.files.read("nothing"), FileNotFoundError);
});

test("git", async () => {
  await sbx.git.init("repo");
  await sbx.files.write("repo/a", "text");
  assert.equal((await sbx.git.status("repo")).untrackedCount, 1);
});

test("a port", async () => {
  await sbx.commands.run("python3 -m http.server 8000 >/dev/null 2>&1 & until curl -s localhost:8000; do sleep .1; done");
  const [response] = await once(http.get(process.env.E2B_API_URL, { headers: { host: sbx.getHost(8000) } }), "response");
  response.resume();
  assert.equal(response.statusCode, 200);
});

test("pause, list, connect, snapshot, fork and metrics", async () => {
  await sbx.files.write("/dev/shm/state", "kept");
  assert.equal(await sbx.pause(), true);
  const paused = await Sandbox.list({ query: { metadata: { "a b": "c&d" }, state: ["paused"] } }).nextItems();
  assert.deepEqual(paused.map((info) => info.sandboxId), [sbx.sandboxId]);
  await Sandbox.connect(sbx.sandboxId);

  const snapshot = await sbx.createSnapshot({ name: "from-js" });
  for (const copy of [await Sandbox.create(snapshot.snapshotId), ...(await sbx.fork())]) {
    assert.equal(await copy.files.read("/dev/shm/state"), "kept");
    assert.ok((await copy.getMetrics())[0].memTotal > 0);
    const sleeper = await copy.commands.run("sleep 700", { background: true });
    await copy.setTimeout(1000);
    await assert.rejects(sleeper.wait(), SandboxNotRunningError);
  }
  assert.equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), true);
});
