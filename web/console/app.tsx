import { useEffect, useState } from "react";
import type { TroupeError } from "troupe-client";

import { asError, needsSignIn } from "./node/api";
import { openSession, type Session, SessionContext } from "./node/session";
import { amendRoute, useParameter } from "./route";
import { Shell } from "./shell";
import { SignIn } from "./sign-in";

const tokenKey = "troupe.token";

export function App() {
  const linked = useParameter("token");
  // An object, so that giving the same token again is another try.
  const [attempt, setAttempt] = useState({ token: linked ?? sessionStorage.getItem(tokenKey) ?? "" });
  const [{ session, error, tried = false }, setOutcome] = useState<{ session?: Session; error?: TroupeError | undefined; tried?: boolean }>({});

  useEffect(() => {
    if (!linked) return;
    if (linked !== attempt.token) setAttempt({ token: linked });
    amendRoute({ token: undefined }); // or it would be shared with every link
  }, [linked]);

  useEffect(() => {
    sessionStorage.setItem(tokenKey, attempt.token);
    let retry: number | undefined;
    let current = true;
    const fail = (error: TroupeError | undefined) => setOutcome({ error, tried: attempt.token !== "" });
    const opening = openSession(attempt.token);
    opening.then(
      (opened) => {
        if (!current) return;
        setOutcome({ session: opened });
        opened.client.onStatus(() => {
          if (current && needsSignIn(opened.client.status.error)) fail(opened.client.status.error);
        });
      },
      (reason: unknown) => {
        if (!current) return;
        fail(asError(reason));
        if (!needsSignIn(asError(reason))) retry = setTimeout(() => setAttempt({ ...attempt }), 2000);
      },
    );
    return () => {
      current = false;
      clearTimeout(retry);
      setOutcome((last) => ({ error: last.error })); // the form stays up during the next try
      opening.then(({ client }) => client.close()).catch(() => undefined);
    };
  }, [attempt]);

  if (!session) return <SignIn error={error} tried={tried} onToken={(token) => setAttempt({ token })} />;
  return (
    <SessionContext value={session}>
      <Shell onSignOut={() => setAttempt({ token: "" })} />
    </SessionContext>
  );
}
