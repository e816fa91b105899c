// The client against a scripted server, for what a real node would not do. The Chromium tests in e2e use a real one.

import assert from "node:assert/strict";
import { test } from "node:test";

import { backOff } from "../client/dist/clock.js";
import { Client } from "../client/dist/index.js";

const noon = 1_800_000_000_000;

// Node's own mock timers differ between the versions that distributions have.
function fakeTimers(t) {
  const timers = new Set();
  let now = 0;
  t.mock.method(globalThis, "setTimeout", (run, ms) => {
    const timer = { run, at: now + ms };
    timers.add(timer);
    return timer;
  });
  t.mock.method(globalThis, "clearTimeout", (timer) => timers.delete(timer));
  return (ms) => {
    now += ms;
    for (const timer of [...timers].sort((a, b) => a.at - b.at)) if (timer.at <= now && timers.delete(timer)) timer.run();
  };
}

async function scripted(t, options) {
  const tick = fakeTimers(t);
  t.mock.method(globalThis, "fetch", () => Promise.reject(new Error("offline")));
  const sockets = [];
  class Socket {
    sent = [];
    constructor() {
      sockets.push(this);
    }
    send(text) {
      this.sent.push(JSON.parse(text));
    }
    close() {}
    say(message) {
      this.onmessage({ data: JSON.stringify({ v: 1, ts: noon, ...message }) });
    }
    of(type) {
      return this.sent.filter((m) => m.type === type);
    }
  }
  const client = new Client("http://127.0.0.1:1", { WebSocket: Socket, ...options });
  t.after(() => client.close());
  const pass = async (ms) => {
    tick(ms);
    await new Promise(setImmediate);
  };
  const accept = async (after) => {
    const before = sockets.length;
    await pass(after);
    assert.equal(sockets.length, before + 1);
    sockets.at(-1).say({ type: "hello", node: "n", heartbeat_ms: 25_000 });
    return sockets.at(-1);
  };
  return { client, sockets, pass, accept };
}

const rows = (type, seq, n, more) => ({ type, channel: "v", epoch: "e", prev: seq - 1, seq, payload: { rows: { a: { n } } }, ...more });

test("the back-off runs from 1 s to 60 s", () => {
  assert.deepEqual([backOff(0, 0), backOff(0, 1), backOff(3, 0), backOff(50, 0), backOff(5000, 1)], [1000, 2000, 8000, 30_000, 60_000]);
});

test("it resumes after a break, and starts over after a gap", async (t) => {
  const { client, accept } = await scripted(t);
  const view = client.view("v", { keys: ["a"] });
  let socket = await accept(0);
  socket.say(rows("snapshot", 4, 0.1));
  socket.say(rows("update", 5, 0.3, { ts: noon + 7 }));
  assert.deepEqual(view.get("a"), { row: { n: 0.3 }, change: { n: 0.2 }, updatedAt: noon + 7 });
  socket.onclose({ code: 1006 });
  assert.equal(view.state.stale, true);
  socket = await accept(2000);
  socket.say(rows("update", 6, 1));
  socket.say(rows("update", 8, 2));
  socket.say(rows("update", 9, 3));
  assert.deepEqual([view.get("a").row.n, view.state.stale], [1, true]);
  assert.deepEqual(socket.of("subscribe").map(({ epoch, seq, keys }) => [epoch, seq, keys]), [["e", 5, ["a"]], [undefined, undefined, ["a"]]]);
  socket.say(rows("snapshot", 9, 3));
  assert.deepEqual([view.get("a").row.n, view.state.stale], [3, false]);
});

test("a broken message changes nothing and ends the link, and an unknown type is ignored", async (t) => {
  const { client, accept } = await scripted(t);
  const view = client.view("v");
  const socket = await accept(0);
  socket.say({ type: "novelty" });
  assert.equal(client.status.state, "websocket");
  socket.say(rows("snapshot", 1, 1, { payload: { rows: { a: 5 } } }));
  assert.deepEqual([client.status.error.code, view.state.ids], ["bad_message", []]);
});

test("publishes wait while offline, up to a limit, and are never sent twice", async (t) => {
  const { client, accept } = await scripted(t, { bufferLimit: 3 });
  const [first, second] = [client.publish("t", [{}, {}]), client.publish("t", [{}])];
  await assert.rejects(client.publish("t", [{}]), { code: "buffer_full" });
  const socket = await accept(0);
  socket.say({ type: "ack", id: socket.of("publish")[0].id });
  socket.onclose({ code: 1001 });
  await first;
  await assert.rejects(second, { code: "unconfirmed" });
  assert.deepEqual((await accept(2000)).of("publish"), []);
});

test("a client that is behind pauses until it has caught up, and reports its delay", async (t) => {
  const { client, accept, pass } = await scripted(t);
  client.view("v");
  const socket = await accept(0);
  socket.say(rows("snapshot", 1, 1, { ts: noon - 5000 }));
  socket.say(rows("update", 2, 2, { ts: noon - 4000 }));
  assert.deepEqual([socket.of("pause").length, socket.of("resume").length], [1, 0]);
  socket.say({ type: "pong" });
  await pass(25_000);
  assert.equal(socket.of("resume").length, 1);
  assert.ok(socket.of("report")[0].delay_ms >= 5000);
});

test("an expired token is replaced before the next try, and a replaced client stays away", async (t) => {
  let issued = 0;
  const { client, sockets, accept, pass } = await scripted(t, { token: () => `token${++issued}` });
  (await accept(0)).say({ type: "error", code: "token_expired", message: "" });
  const socket = await accept(2000);
  assert.equal(socket.of("auth")[0].token, "token2");
  socket.say({ type: "error", code: "replaced", message: "" });
  await pass(120_000);
  assert.deepEqual([client.status.state, sockets.length], ["closed", 2]);
});
