// Times E2B's JavaScript SDK, for the row `e2b`. It runs after sdk.py, which leaves a pool of interpreters.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { Sandbox } from "e2b";

async function timed(name, work) {
  const began = performance.now();
  const result = await work();
  console.log(`${name}\t${performance.now() - began}`);
  return result;
}

async function waitForPools() {
  const headers = { authorization: `Bearer ${process.env.PADDOCK_API_KEY}` };
  const get = async (path) => (await fetch(process.env.PADDOCK_URL + path, { headers })).json();
  for (let tries = 0; tries < 6000; tries++) {
    const [status, others] = [await get("/v1/status"), await get("/admin/api/v1/warm-pools")];
    if (status.pool_ready === status.pool_size && others.data.every((pool) => pool.ready_slots)) return;
    await sleep(50);
  }
  throw new Error("the pools never filled");
}

for (let round = 0; round < 20; round++) {
  await waitForPools();
  const made = await timed("Create and echo", async () => {
    const sandbox = await Sandbox.create();
    assert.equal((await sandbox.commands.run("echo hi")).stdout, "hi\n");
    return sandbox;
  });
  await made.kill();
}

const sandbox = await Sandbox.create({ timeoutMs: 3_600_000 });
await waitForPools();
for (let round = 0; round < 100; round++) await timed("Echo", () => sandbox.commands.run("echo hi"));
for (const [name, size, rounds] of [["1 KiB", 1 << 10, 100], ["100 MiB", 100 << 20, 3]]) {
  const data = randomBytes(size);
  const blob = new Blob([data]);
  for (let round = 0; round < rounds; round++) {
    await timed(`Write ${name}`, () => sandbox.files.write("a", blob));
    assert.ok(data.equals(await timed(`Read ${name}`, () => sandbox.files.read("a", { format: "bytes" }))));
  }
}
for (const folder of "abc") {
  const files = Array.from({ length: 1000 }, (_, n) => ({ path: `many/${folder}/${n}`, data: "x".repeat(1024) }));
  await timed("Write 1,000 files of 1 KiB", () => sandbox.files.write(files));
}
await sandbox.kill();

for (let round = 0; round < 10; round++) {
  await waitForPools();
  const made = await timed("Create until run_code's result, from a pool", async () => {
    const interpreter = await Interpreter.create();
    assert.equal((await interpreter.runCode("6 * 7")).text, "42");
    return interpreter;
  });
  await waitForPools();
  await timed("A later run_code", () => made.runCode("6 * 9"));
  await made.kill();
}
