// Numbers and times as a person reads them at a glance.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const dayAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const count = (n) => (n < 100_000 ? whole.format(n) : compact.format(n));

export const exact = (n) => whole.format(n);

export const needAttention = (n) => `${n === 1 ? "needs" : "need"} attention`;

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export const rate = (n) => `${n < 10 ? short.format(n < 0.01 ? 0 : n) : count(n)}/s`;

export const clock = (milli) => timeOfDay.format(milli);

export const date = (milli) => dayAndTime.format(milli);

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.floor(Math.log2(Math.max(n, 1)) / 10);
  const scaled = n / 1024 ** power;
  return `${(scaled < 10 && power > 0 ? short : whole).format(scaled)} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 10) return `${short.format(seconds)} s`;
  const s = Math.round(seconds);
  if (s < 60) return `${s} s`;
  const then = (n, unit) => (n >= 1 ? ` ${Math.floor(n)} ${unit}` : "");
  if (s < 3600) return `${Math.floor(s / 60)} min${then(s % 60, "s")}`;
  if (s < 86400) return `${Math.floor(s / 3600)} h${then((s / 60) % 60, "min")}`;
  return `${Math.floor(s / 86400)} d${then((s / 3600) % 24, "h")}`;
}

// A figure that is only a lower bound says so.
export const atLeast = (known, text) => (known ? text : `≥ ${text}`);

export const lag = (link) => atLeast(link.lag_known, duration(link.lag_seconds));
