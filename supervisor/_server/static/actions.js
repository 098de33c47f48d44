// What a person can do.

let toast = null;
let armed = null; // the button that has been pressed once, and asks for a second press

const underWay = new Set(); // the actions that have had no reply yet
const drafts = new Map(); // what has been typed in each form, which outlives its page

function say(text, tone) {
  const mine = (toast = { text, tone });
  setTimeout(() => {
    if (toast === mine) toast = null;
    redraw();
  }, 6000);
  redraw();
}

async function act(type, fields, done) {
  const name = JSON.stringify([type, fields]);
  if (underWay.has(name)) return false;
  underWay.add(name);
  const error = await request(type, fields);
  underWay.delete(name);
  say(error ? `${sentence(error)}.` : done, error ? "bad" : "good");
  return !error;
}

// A double click is one wish. Its second half must neither repeat an action nor confirm one.
const once = (action) => (event) => {
  if (event.detail < 2) action();
};

// What cannot be undone takes two presses.
function dangerButton(label, type, fields, done) {
  const name = JSON.stringify([type, fields]);
  const arm = (value) => {
    armed = value;
    redraw();
  };
  const press = () => {
    if (armed === name) act(type, fields, done);
    arm(armed === name ? null : name);
  };
  const props = { key: name, class: armed === name ? "danger armed" : "danger", onblur: () => arm(null) };
  return button(armed === name ? `Confirm: ${label.toLowerCase()}` : label, once(press), props);
}

function messageForm(label, verb, type, fields, done, ...others) {
  const key = JSON.stringify(fields);
  const oninput = (event) => drafts.set(key, event.target.value);
  const onsubmit = async (event) => {
    event.preventDefault();
    const box = event.target.elements.text;
    const text = box.value;
    if ((await act(type, { ...fields, text }, done)) && box.value === text) {
      box.value = "";
      drafts.delete(key);
    }
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      event.target.form.requestSubmit();
    }
  };
  return h(
    "form.message",
    { key, onsubmit },
    h("textarea", { name: "text", rows: 1, required: "", placeholder: label, "aria-label": label, onkeydown, oninput }, drafts.get(key)),
    h("button.primary", verb),
    others,
  );
}

function callButtons(job, { seq, elapsed, deadline, due, ceiling, paused }) {
  if (!isOurs(job) || paused) return null;
  const fields = { job: job.key, call: seq };
  const seconds = Math.min(Math.max(deadline, 60), ceiling - Math.max(due, elapsed));
  const more = once(() => act("extend", { ...fields, seconds }, "It has more time."));
  return h(
    "div.buttons",
    seconds > 0 && button(`Give it ${duration(seconds)} more`, more),
    dangerButton("Stop call", "stop", fields, "The call is being stopped."),
  );
}

function jobButtons(job) {
  if (model.link !== "live") return null;
  const { retryable, batches } = model.status;
  const inBatch = batches.some((batch) => batch.name === job.batch && batch.running) && !job.replaced;
  const mayRetry = job.state === "done" && (retryable.includes(job.key) || (inBatch && ["failed", "blocked", "cancelled"].includes(job.status)));
  return h(
    "div.buttons",
    !isFinished(job) && !job.replaced && dangerButton("Cancel job", "cancel", { job: job.key }, "The job is being cancelled."),
    mayRetry && button("Retry job", once(() => act("retry", { job: job.key }, "It will run again.")), { class: "primary" }),
  );
}
