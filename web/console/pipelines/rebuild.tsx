import { count } from "../format";
import type { Rebuild } from "../node/types";
import { Notice } from "../ui/notice";

function describeRebuild({ state, waiting_for, progress, lag }: Rebuild): string {
  if (state === "taking_over") return "A new version is taking over.";
  if (waiting_for) return `A new version waits for the rebuild of ${waiting_for}.`;
  return `A new version is being built: ${Math.floor(100 * progress)}%, ${count(lag)} records behind. This page shows the old one until it has caught up.`;
}

export function RebuildNotice({ rebuild }: { rebuild: Rebuild }) {
  return <Notice tone={rebuild.problems.length > 0 ? "warn" : "plain"}>{describeRebuild(rebuild)} {rebuild.problems.join("; ")}</Notice>;
}
