// V8 cannot be made to reseed Math.random, so this takes its place, and draws on OpenSSL, which can.
const crypto = require("node:crypto");
const reseedOpenSsl = require("/usr/lib/paddock/reseed.node");

const UUIDS_CACHED = 128; // By Node.
const words = new Uint32Array(2048);
let next = words.length;

Math.random = function random() {
  if (next === words.length) {
    crypto.randomFillSync(words);
    next = 0;
  }
  return ((words[next++] >>> 5) * 2 ** 26 + (words[next++] >>> 6)) / 2 ** 53;
};

exports.reseed = () => {
  reseedOpenSsl();
  next = words.length;
  // Node keeps random bytes at hand for these two, and has no call that drops them.
  for (let count = 0; count < UUIDS_CACHED; count++) crypto.randomUUID();
  for (let count = 0; count < 1024; count++) crypto.randomInt(2);
};
