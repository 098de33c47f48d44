// Numbers and states, in words.

const DOT = " \u00b7 ";
const NUMBER = new Intl.NumberFormat("en");
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

// Each state's label and colour. The overview lists jobs in this order.
const STATES = {
  waiting: ["waiting for a person", "ask"],
  overdue: ["past a deadline", "warn"],
  unknown: ["unknown", "warn"],
  in_doubt: ["may be hung", "warn"],
  silent: ["silent", "warn"],
  held: ["held", "ask"],
  working: ["working", "busy"],
  checking: ["being checked", "busy"],
  in_line: ["waiting its turn", "busy"],
  between_attempts: ["waiting to retry", "warn"],
  monitoring: ["monitoring", "busy"],
  waiting_for_agent: ["waiting for an agent", "busy"],
  paused: ["paused", "warn"],
  cut_off: ["cut off", "bad"],
  failed: ["failed", "bad"],
  outdated: ["outdated", "warn"],
  interrupted: ["interrupted", "warn"],
  queued: ["queued", "quiet"],
  pending: ["pending", "quiet"],
  skipped: ["skipped", "quiet"],
  cancelled: ["cancelled", "quiet"],
  rejected: ["rejected", "quiet"],
  mended: ["succeeded on a later run", "quiet"],
  succeeded: ["succeeded", "good"],
  running: ["running", "busy"],
  ok: ["ok", "good"],
  error: ["error", "warn"],
  timeout: ["timed out", "warn"],
  denied: ["denied", "quiet"],
  stopped: ["stopped", "bad"],
  idle: ["idle", "quiet"],
};

// Each decision's label, colour and sign.
const DECISIONS = {
  extend: ["Extended", "warn", "+"],
  hand_back: ["Handed back to the model", "warn", "\u2192"],
  release: ["Left running as a server", "quiet", "\u2192"],
  warn: ["Warned", "warn", "!"],
  stop: ["Stopped", "bad", "\u00d7"],
  interrupt: ["Interrupted the turn", "bad", "\u00d7"],
  end_process: ["Ended the process", "bad", "\u00d7"],
  retry: ["Retried", "ask", "\u21bb"],
  fall_back: ["Gave it to another agent", "ask", "\u21bb"],
  start_fresh: ["Started fresh", "ask", "\u21bb"],
  pause: ["Paused", "warn", "\u2016"],
  allow: ["Allowed", "good", "\u2713"],
  deny: ["Denied", "quiet", "\u2212"],
  end_background: ["Ended background work", "quiet", "\u00d7"],
  give_up: ["Gave up", "bad", "!"],
};

const stateWords = (state) => STATES[state] ?? [state, "quiet"];
const decisionWords = (action) => DECISIONS[action] ?? [action, "quiet", "?"];

function badge(state) {
  const [label, tone] = stateWords(state);
  return h("span.badge", { class: tone }, label);
}

function duration(seconds) {
  if (seconds > 0 && seconds < 0.01) return "< 0.01 s";
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 1 ? 2 : seconds < 10 ? 1 : 0)} s`;
  const whole = Math.round(seconds);
  const [big, small, size] = whole < 3600 ? ["min", "s", 1] : ["h", "min", 60];
  const rest = Math.floor(whole / size) % 60;
  return `${Math.floor(whole / size / 60)} ${big}${rest ? ` ${rest} ${small}` : ""}`;
}

function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const two = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${two(minutes)}:${two(rest)}` : `${minutes}:${two(rest)}`;
}

// The supervisor takes these out of all else. An agent's text comes in pieces, which may split one.
const uncoloured = (text) => text.replace(TERMINAL_CODES, "").replaceAll("\r", "\n");

function median(numbers) {
  const sorted = numbers.toSorted((a, b) => a - b);
  return (sorted[sorted.length >> 1] + sorted[(sorted.length - 1) >> 1]) / 2;
}

const costing = (price) => (price.startsWith("cost") ? price : `cost ${price}`);
const count = (number, noun) => `${NUMBER.format(number)} ${noun}${number === 1 ? "" : "s"}`;
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const moment = (seconds) => MOMENT.format(seconds * 1000);
const link = (...parts) => `#/${parts.map((part) => encodeURIComponent(part)).join("/")}`;
