import assert from "node:assert/strict";
import { test } from "node:test";
import { Sandbox } from "e2b";

test("a repository's server is served behind the token", async (t) => {
  const sandbox = await Sandbox.create({
    mcp: { "github/acme/tools": { runCmd: "python3 server.py", envs: { SERVER_NAME: "js" } } },
    ...JSON.parse(process.env.MIRRORS),
    requestTimeoutMs: 300_000,
  });
  t.after(() => sandbox.kill());
  const headers = {
    "E2b-Sandbox-Id": sandbox.sandboxId,
    "E2b-Sandbox-Port": "50005",
    Authorization: `Bearer ${await sandbox.getMcpToken()}`,
    Accept: "application/json, text/event-stream",
    "Content-Type": "application/json",
  };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" });
  const response = await fetch(`${process.env.E2B_SANDBOX_URL}/mcp`, { method: "POST", headers, body });
  assert.match(await response.text(), /"name":"end_js"/);
});
