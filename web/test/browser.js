// What the Chromium tests in e2e load: the client, and a React table that counts its renders.

import { createElement, StrictMode } from "react";
import { createRoot } from "react-dom/client";

import { Client } from "../client/src/index.js";
import { useRow, useStatus, useView } from "../client/src/react.js";

const renders = {};

function Line({ view, id }) {
  const state = useRow(view, id);
  renders[id] = (renders[id] ?? 0) + 1;
  return createElement("p", null, `${state?.row.k}=${state?.row.n} (+${state?.change.n ?? 0})`);
}

function Table({ client, channel }) {
  const { view, ids, stale } = useView(client, channel);
  const { state } = useStatus(client);
  renders.table = (renders.table ?? 0) + 1;
  return [createElement("h1", { key: "" }, `${state} ${stale ? "stale" : "fresh"}`), ...ids.map((id) => createElement(Line, { key: id, view, id }))];
}

window.renders = renders;
window.frames_ = 0;
(function count() {
  window.frames_++;
  requestAnimationFrame(count);
})();
window.mount = (url, channel, options) => {
  window.client = new Client(url, options);
  createRoot(document.body.appendChild(document.createElement("div"))).render(
    createElement(StrictMode, null, createElement(Table, { client: window.client, channel })),
  );
};
