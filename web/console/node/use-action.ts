import { useState } from "react";
import type { TroupeError } from "troupe-client";

import { asError } from "./api";

export interface Action {
  run: (work: () => Promise<unknown>, done?: string) => void;
  busy?: boolean;
  done?: string | undefined;
  error?: TroupeError;
}

/** Tracks something that the user has asked for. */
export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, "run">>({});
  const run: Action["run"] = (work, done) => {
    setState({ busy: true });
    work().then(
      () => setState({ done }),
      (reason: unknown) => setState({ error: asError(reason) }),
    );
  };
  return { ...state, run };
}
