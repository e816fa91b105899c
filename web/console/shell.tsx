import { useEffect, useEffectEvent } from "react";
import { useStatus } from "troupe-client/react";

import { Actors } from "./actors/actors";
import { Fleet } from "./fleet/fleet";
import { Load } from "./load/load";
import { useSession } from "./node/session";
import { Overview } from "./overview/overview";
import { Pipelines } from "./pipelines/pipelines";
import { linkTo, useParameter } from "./route";
import { toggleTheme, useTheme } from "./theme";
import { Boundary } from "./ui/boundary";
import { Brand, Icon } from "./ui/icon";
import { Badge, Notice } from "./ui/notice";
import { Video } from "./video/video";

const allPages = [
  { id: "overview", title: "Overview", Page: Overview, forAdmins: true },
  { id: "actors", title: "Actors", Page: Actors, forAdmins: true },
  { id: "pipelines", title: "Pipelines", Page: Pipelines, forAdmins: false },
  { id: "video", title: "Video", Page: Video, forAdmins: false },
  { id: "fleet", title: "Fleet", Page: Fleet, forAdmins: false },
  { id: "load", title: "Load", Page: Load, forAdmins: true },
] as const;

export function Shell({ onSignOut }: { onSignOut: () => void }) {
  const { about, api, client } = useSession();
  const { state, error } = useStatus(client);
  const [asked, theme] = [useParameter("page"), useTheme()];
  const pages = allPages.filter(({ forAdmins }) => about ?? !forAdmins);
  const { id, title, Page } = pages.find((page) => page.id === asked) ?? pages[0] ?? allPages[2];
  const live = state === "websocket" || state === "sse";

  const onKey = useEffectEvent((event: KeyboardEvent) => {
    if (event.ctrlKey || event.metaKey || event.altKey || (event.target instanceof Element && event.target.closest("input, select, dialog"))) return;
    const page = pages[Number.parseInt(event.key) - 1];
    if (page) location.hash = linkTo({ page: page.id });
    if (event.key !== "/") return;
    event.preventDefault();
    document.querySelector<HTMLElement>("input[type=search]")?.focus();
  });
  useEffect(() => {
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);

  return (
    <div className="shell">
      <title>{`${title} · Troupe`}</title>
      <aside>
        <Brand />
        <nav aria-label="Pages">
          {pages.map((page, index) => (
            <a key={page.id} href={linkTo({ page: page.id })} aria-current={page.id === id && "page"} aria-keyshortcuts={String(index + 1)}>
              <Icon name={page.id} />
              {page.title}
              <kbd aria-hidden>{index + 1}</kbd>
            </a>
          ))}
        </nav>
        {about && (
          <p className="muted">
            {about.node}
            <br />
            {about.version}
          </p>
        )}
      </aside>
      <main>
        <header>
          <h1>{title}</h1>
          <span role="status">
            <Badge tone={live ? "good" : "warn"}>{live ? "Live" : state === "closed" ? "Closed" : error ? "Reconnecting…" : "Connecting…"}</Badge>
          </span>
          <button className="quiet" aria-label={`Use the ${theme === "dark" ? "light" : "dark"} theme`} onClick={toggleTheme}>
            <Icon name={theme === "dark" ? "sun" : "moon"} />
          </button>
          {api.token && <button onClick={onSignOut}>Sign out</button>}
        </header>
        {!live && error && <Notice tone="warn">The link to the node is down: {error.message}. What you see may be out of date.</Notice>}
        <Boundary key={id}>
          <Page />
        </Boundary>
      </main>
    </div>
  );
}
