const whole = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const cents = new Intl.NumberFormat(undefined, { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const small = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const brief = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const count = (n: number) => whole.format(n);
export const compact = (n: number) => brief.format(n);
export const rate = (n: number) => (n >= 10 ? count(n) : String(Number(n.toFixed(1))));
export const plural = (n: number, noun: string) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const timeOfDay = (time: string | number) => clock.format(new Date(time));
export const words = (name: string) => name.replaceAll("_", " ");
export const sum = (numbers: readonly number[]) => numbers.reduce((total, n) => total + n, 0);

export function duration(ms: number): string {
  if (ms < 1000) return `${count(Math.max(ms, 0))} ms`;
  if (ms < 120_000) return `${rate(ms / 1000)} s`;
  if (ms < 7_200_000) return `${count(ms / 60_000)} min`;
  return ms < 172_800_000 ? `${count(ms / 3_600_000)} h` : `${count(ms / 86_400_000)} days`;
}

export function ago(time: string, now: number): string {
  const seconds = Math.floor((now - Date.parse(time)) / 1000);
  return seconds < 2 ? "just now" : `${duration(1000 * seconds)} ago`;
}

/** Any value from an event, as text. */
export function show(value: unknown): string {
  if (value === null || value === undefined) return "–";
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value);
  if (Number.isInteger(value)) return count(value);
  return (Math.abs(value) < 1 ? small : cents).format(value);
}

/** A name, in which a number is not an amount. */
export const showName = (value: unknown) => (typeof value === "number" ? String(value) : show(value));
