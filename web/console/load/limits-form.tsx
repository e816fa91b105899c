import { Fragment, useState } from "react";

import { useSession } from "../node/session";
import { useAction } from "../node/use-action";
import { Card } from "../ui/card";
import { Choice, Form } from "../ui/form";
import { Outcome } from "../ui/notice";
import { kindNames, kinds, type Limits } from "./types";

const scopes = ["node", "address", "tenant"] as const;
const amounts = { "a second": "per_second", "in a burst": "burst" } as const;

interface Setting {
  label: string;
  read: (limits: Limits) => number;
  write: (limits: Limits, value: number) => void;
}

function setting<K extends string>(label: string, holder: (limits: Limits) => Record<K, number>, name: K): Setting {
  return { label, read: (limits) => holder(limits)[name], write: (limits, value) => (holder(limits)[name] = value) };
}

const ocrSettings = [
  setting("Degrade after, ms", (limits) => limits, "degrade_after_ms"),
  setting("Priority only past", (limits) => limits, "priority_queue"),
  setting("Longest wait, ms", (limits) => limits, "wait_ms"),
  setting("Breaker: error share", (limits) => limits.breaker, "error_share"),
  setting("Breaker: least calls", (limits) => limits.breaker, "min_count"),
  setting("Breaker: open for, s", (limits) => limits.breaker, "open_seconds"),
];

/** A field follows the cluster's value until it is edited, and only edits are laid over that when saving. */
export function LimitsForm({ limits, onSaved }: { limits: Limits; onSaved: () => void }) {
  const { api } = useSession();
  const action = useAction();
  const [amount, setAmount] = useState<keyof typeof amounts>("a second");
  const [edits, setEdits] = useState<Record<string, Setting & { text: string }>>({});

  const store = (method: string, done: string, changed?: Limits) =>
    action.run(async () => {
      await api.send(method, "admin/limits", changed);
      setEdits({});
      onSaved();
    }, done);
  const save = () => {
    const changed = structuredClone(limits);
    for (const { write, text } of Object.values(edits)) write(changed, Number(text));
    store("PUT", "The limits are in force.", changed);
  };
  const reset = () => {
    if (confirm("Put every limit back to its default?")) store("DELETE", "The defaults are in force.");
  };
  const input = (one: Setting, placeholder: string) => (
    <input
      key={one.label}
      type="number"
      min={0}
      step="any"
      aria-label={one.label}
      placeholder={placeholder}
      value={edits[one.label]?.text ?? (one.read(limits) || "")}
      onChange={({ target }) => setEdits({ ...edits, [one.label]: { ...one, text: target.value } })}
    />
  );
  return (
    <Card title="Limits" tools={<Choice label="Amount" options={Object.keys(amounts)} value={amount} onChange={(chosen) => setAmount(chosen as typeof amount)} />}>
      <Form className="stack" onSubmit={save}>
        <div className="rates">
          <span />
          {scopes.map((scope) => <span key={scope} className="muted">Each {scope}</span>)}
          {kindNames.map((kind) => (
            <Fragment key={kind}>
              <span>{kinds[kind]}</span>
              {scopes.map((scope) => input(setting(`${kinds[kind]} ${amount}, each ${scope}`, (all) => all[kind][scope], amounts[amount]), amount === "a second" ? "no limit" : "automatic"))}
            </Fragment>
          ))}
        </div>
        <div className="settings">
          {ocrSettings.map((one) => <label key={one.label} className="field">{one.label}{input(one, "automatic")}</label>)}
        </div>
        <div className="row">
          <button className="primary" disabled={Boolean(action.busy) || Object.keys(edits).length === 0}>Save</button>
          <button type="button" onClick={reset}>Use the defaults</button>
        </div>
        <Outcome of={action} />
      </Form>
    </Card>
  );
}
