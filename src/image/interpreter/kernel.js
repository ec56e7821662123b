// Runs the cells of kernel.py. As in a browser's console, they may await, and declare a name anew.
const fs = require("node:fs");
const net = require("node:net");
const util = require("node:util");
const vm = require("node:vm");
const { Session } = require("node:inspector/promises");
const { createRequire } = require("node:module");
const { reseed } = require("./random.js");
const { toScript } = require("./syntax.js");

const [language, ...descriptors] = process.argv.splice(2);
const [cells, answers] = descriptors.map(Number);
const session = new Session();
session.connect();
globalThis.require = createRequire(`${process.cwd()}/`);
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);
process.on("uncaughtException", (error) => console.error(error));

const starter = vm.createContext();
let interrupt = () => {};
process.on("SIGINT", () => interrupt());

// The inspector gives a handle, and this the value behind it.
async function valueOf({ objectId, value, unserializableValue }) {
  const global = await session.post("Runtime.evaluate", { expression: "globalThis", objectGroup: "cell" });
  await session.post("Runtime.callFunctionOn", {
    objectId: global.result.objectId,
    functionDeclaration: "function (value) { this[Symbol.for('cell')] = value; }",
    arguments: [{ objectId, value, unserializableValue }],
  });
  return [globalThis[Symbol.for("cell")]];
}

function failure(error) {
  if (!util.types.isNativeError(error)) return { error: { ename: "Error", evalue: util.format(error), traceback: [] } };
  const traceback = String(error.stack).split("\n").filter((line) => !/node:|paddock|\/usr\/share\/nodejs\/|evalmachine|at new Promise/.test(line));
  return { error: { ename: String(error.name), evalue: String(error.message), traceback } };
}

async function run(expression) {
  const start = () => session.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "cell" });
  const interrupted = new Promise((_, reject) => (interrupt = () => reject(new Error("interrupted"))));
  // Only a script can be stopped in a loop that never yields.
  const started = vm.runInContext("start()", Object.assign(starter, { start }), { breakOnSigint: true });
  const { result, exceptionDetails } = await Promise.race([started, interrupted]);
  const [returned] = await valueOf(exceptionDetails?.exception ?? result);
  await session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  if (exceptionDetails) return failure(returned);
  const value = util.types.isPromise(returned) ? await Promise.race([returned, interrupted]) : returned;
  return value === undefined ? {} : { result: util.inspect(value) };
}

// Returns what they were. Null stands for one that is not set.
function setVariables(variables) {
  const before = Object.keys(variables).map((name) => [name, process.env[name] ?? null]);
  for (const [name, value] of Object.entries(variables)) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
  return Object.fromEntries(before);
}

async function follow(order) {
  if (order.reseed) reseed();
  setVariables(order.changes);
  const displaced = setVariables(order.lent);
  try {
    return await run(toScript(order.code, language));
  } finally {
    setVariables(displaced);
  }
}

let cell = "";
new net.Socket({ fd: cells, writable: false })
  .setEncoding("utf8")
  .on("end", () => process.exit())
  .on("data", async (text) => {
    cell += text;
    if (!cell.endsWith("\0")) return;
    const order = JSON.parse(cell.slice(0, -1));
    cell = "";
    const answer = await follow(order).catch(failure);
    interrupt = () => {};
    fs.writeFileSync(answers, `${JSON.stringify(answer)}\0`);
  });
