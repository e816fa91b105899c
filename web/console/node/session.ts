import { createContext, use } from "react";
import { Client, TroupeError } from "troupe-client";

import { Api, asError, base } from "./api";
import type { About } from "./types";

export interface Session {
  api: Api;
  client: Client;
  views: string[];
  /** Only a token with the admin grant has it. */
  about: About | undefined;
}

export const SessionContext = createContext<Session | undefined>(undefined);

export function useSession(): Session {
  const session = use(SessionContext);
  if (!session) throw new Error("there is no session");
  return session;
}

function unless(code: string) {
  return (reason: unknown) => {
    if (asError(reason).code !== code) throw asError(reason);
    return undefined;
  };
}

export async function openSession(token: string): Promise<Session> {
  if (/[^!-~]/.test(token)) throw new TroupeError("unauthorized", "that is not a token"); // a header could not carry it
  const api = new Api(token);
  const [about, listed] = await Promise.all([
    api.get<About>("admin/about").catch(unless("forbidden")),
    api.get<{ views: string[] | null }>("v1/views").catch(unless("not_found")), // a node that is no gateway has none
  ]);
  return { api, about, views: listed?.views ?? [], client: new Client(base, { token }) };
}
