export { Client, type Options, type Status } from "./client.js";
export { type Key, type Row, TroupeError } from "./messages.js";
export type { RowState, View, ViewState } from "./view.js";
