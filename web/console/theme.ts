import { useSyncExternalStore } from "react";

const root = document.documentElement;
const changes = new EventTarget();
root.dataset.theme = localStorage.getItem("troupe.theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

function subscribe(listener: () => void) {
  changes.addEventListener("change", listener);
  return () => changes.removeEventListener("change", listener);
}

export function toggleTheme(): void {
  root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem("troupe.theme", root.dataset.theme);
  changes.dispatchEvent(new Event("change"));
}

export const useTheme = () => useSyncExternalStore(subscribe, () => root.dataset.theme);

/** A canvas cannot use the style sheet's variables by itself. */
export const colorOf = (name: string) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();
