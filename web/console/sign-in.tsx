import type { TroupeError } from "troupe-client";

import { needsSignIn } from "./node/api";
import { Form } from "./ui/form";
import { Brand } from "./ui/icon";
import { Problem } from "./ui/notice";

export function SignIn({ error, tried, onToken }: { error: TroupeError | undefined; tried: boolean; onToken: (token: string) => void }) {
  if (!error) return null;
  return (
    <main className="sign-in card">
      <Brand />
      {needsSignIn(error) ? (
        <Form className="stack" onSubmit={(field) => onToken(field("token").trim())}>
          <h1>Sign in</h1>
          <label className="field">
            Token
            <input name="token" type="password" autoComplete="off" required autoFocus />
          </label>
          {tried && <Problem error={error} />}
          <button className="primary">Sign in</button>
          <p className="muted">
            Make one with <code>troupe token --admin --subscribe &apos;*&apos; --video &apos;*&apos; --ocr &apos;*&apos;</code>. It is kept until this tab closes.
          </p>
        </Form>
      ) : (
        <Problem error={error}>Trying again…</Problem>
      )}
    </main>
  );
}
