// What we know, and the connection that keeps it current.

const KEPT_TEXT = 500_000; // characters of one job's text
const KEPT_JOBS = 20; // whose pages we keep after leaving them
const NO_STATUS = { asks: 0, requests: [], gates: [], calls: [], retryable: [], conversations: [], batches: [], mail: [], pauses: [], callsByJob: new Map(), our_batches: [], job_requests: [] };
// The supervisor says something every 2 s. These are in milliseconds.
const SILENT_AFTER = 6000;
const DIAL_AGAIN_AFTER = 25_000;

const recording = JSON.parse(document.getElementById("recording").textContent);
const model = {
  link: recording ? "report" : "connecting", // or live, lost or ended
  status: NO_STATUS,
  heardAt: 0, // when we last learned the supervisor's time
  aliveAt: 0, // when we last got any message
  jobs: new Map(),
  cursor: 0,
  loaded: false,
  details: new Map(),
  missing: null,
  tools: null,
  estimates: [],
  wholes: new Map(), // by ref
  patches: new Map(), // by job, commit and file
};
const replies = new Map();
let socket = null;
let lastId = 0;
let followId = null;
const watchIds = new Map(); // by job, the request that its pages must answer

// Resolves to an error message, or to null.
function request(type, fields = {}) {
  const id = ++lastId;
  if (model.link !== "live") return Promise.resolve("there is no connection to the supervisor");
  const text = JSON.stringify({ type, id, ...fields });
  if (text.length > 65536) return Promise.resolve("that is over the limit of 65,536 characters");
  socket.send(text);
  return new Promise((resolve) => replies.set(id, resolve));
}

function follow() {
  request("follow", { since: model.cursor });
  followId = lastId;
}

async function watch(key) {
  const detail = model.details.get(key);
  const asked = request("watch", key ? { job: key, since: detail?.cursor ?? "" } : {});
  watchIds.set(key, lastId);
  if ((await asked) && model.link === "live") model.missing = key;
  redraw();
}

function connect(delay = 250) {
  socket = new WebSocket(new URL(`api${location.search}`, location.href.replace(/^http/, "ws")));
  socket.onopen = () => {
    model.link = "live";
    model.aliveAt = performance.now();
    delay = 250;
    follow();
    subscribe();
  };
  socket.onmessage = (event) => {
    const message = JSON.parse(event.data);
    const wasSilent = model.link === "lost";
    model.link = "live";
    model.aliveAt = performance.now();
    if (wasSilent) subscribe();
    // A page that was on its way when we asked for something else would be a repeat.
    const current = { jobs: followId, job: watchIds.get(message.job?.key) }[message.type];
    if (current === undefined || current === message.id) receive(message);
    redraw();
  };
  socket.onclose = (event) => {
    model.link = event.code === 1001 ? "ended" : "lost";
    for (const resolve of replies.values()) resolve("the connection was lost, so it may not have been done");
    replies.clear();
    if (model.link === "lost") setTimeout(() => connect(Math.min(2 * delay, 5000)), delay);
    redraw();
  };
}

// A link that drops silently, or a supervisor that is frozen, closes nothing.
function checkLink() {
  const silence = performance.now() - model.aliveAt;
  if (socket.readyState !== WebSocket.OPEN || silence < SILENT_AFTER) return;
  model.link = "lost";
  if (silence > DIAL_AGAIN_AFTER) {
    // The browser would wait for the other side to agree, so we move on without it.
    const { onclose } = socket;
    socket.onclose = socket.onmessage = null;
    socket.close();
    onclose({ code: 1006 });
  }
  redraw();
}

function receive(message) {
  if (message.type === "reply") {
    replies.get(message.id)?.(message.error ?? null);
    replies.delete(message.id);
  } else if (message.type === "status") {
    model.status = { ...model.status, ...message };
    model.status.callsByJob = groupBy(model.status.calls, (call) => call.job);
    model.heardAt = performance.now();
  } else if (message.type === "jobs") {
    receiveJobs(message);
  } else if (message.type === "job") {
    receiveJob(message);
  } else if (message.type === "tools") {
    model.tools = message.calls;
    model.estimates = message.estimates;
  } else if (message.type === "whole") {
    model.wholes.set(message.ref, message.text);
  } else if (message.type === "patch") {
    model.patches.set(patchKey(message.job, message.commit, message.file), message);
  }
}

function receiveJobs({ jobs, cursor, more, total }) {
  for (const job of jobs) model.jobs.set(job.key, job);
  model.cursor = cursor;
  model.loaded ||= !more;
  if (!more && !recording && model.jobs.size !== total) {
    // The store has been pruned, and a row that has gone cannot say so.
    model.jobs.clear();
    model.cursor = 0;
    model.loaded = false;
    follow();
  }
}

function receiveJob(page) {
  const { key } = page.job;
  if (!model.details.has(key) && page.prompt === undefined) return; // We have let go of its start.
  const detail = model.details.get(key) ?? { texts: [], size: 0, calls: new Map(), decisions: [] };
  model.details.delete(key);
  model.details.set(key, detail);
  if (!recording && model.details.size > KEPT_JOBS) model.details.delete(model.details.keys().next().value);

  const { job, attempts, answer, check_output, failure_line, refusals, remarks, feedback, result, diff, cursor } = page;
  Object.assign(detail, { job, attempts, answer, check_output, failure_line, refusals, remarks, feedback, result, diff, cursor });
  detail.cut = { prompt: page.prompt === undefined ? detail.cut?.prompt : page.cut?.prompt, answer: page.cut?.answer };
  detail.prompt = page.prompt ?? detail.prompt;
  // A job that goes on says more, and one that is revised has another answer.
  for (const kind of recording || model.link !== "live" ? [] : ["answer", "text"]) model.wholes.delete(`${kind}/${key}`);
  detail.trimmed ||= page.trimmed;
  detail.decisions.push(...page.decisions);
  for (const call of page.calls) detail.calls.set(call.seq, call);
  for (const text of page.texts) addText(detail, text);
  for (const text of page.discarded ? detail.texts : []) {
    text.discarded ||= text.kind !== "diagnostic" && page.discarded.includes(text.attempt);
  }
}

function addText(detail, piece) {
  const last = detail.texts.at(-1);
  const goesOn = last?.kind !== "diagnostic" && ["kind", "parent", "attempt"].every((name) => last?.[name] === piece[name]);
  // Short pieces are joined, so that a stream of words is not a stream of elements.
  if (goesOn && (last.text.length < 2000 || last.text.slice(-20).includes("\x1b")) && last.text.length < 20_000) last.text += piece.text;
  else detail.texts.push({ ...piece, number: (last?.number ?? 0) + 1, goesOn });
  detail.size += piece.text.length;
  while (detail.size > KEPT_TEXT) {
    detail.size -= detail.texts.shift().text.length;
    detail.trimmed = true;
  }
}

// The supervisor's clock, which stands still when we cannot hear it.
function now() {
  const since = model.link === "live" ? (performance.now() - model.heardAt) / 1000 : 0;
  return model.status.now + since;
}
