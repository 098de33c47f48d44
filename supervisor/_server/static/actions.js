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

function actionButton(label, type, fields, done, props = {}) {
  return button(label, once(() => act(type, fields, done)), { key: JSON.stringify([type, fields.job, fields.request, fields.gate]), "data-acts": "", ...props });
}

// What cannot be undone takes two presses. The button has room for both its labels.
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
  const confirm = `Confirm: ${label.toLowerCase()}`;
  const props = { key: name, class: armed === name ? "danger armed" : "danger", onblur: () => arm(null), "data-acts": "", "data-room": confirm };
  return button(armed === name ? confirm : label, once(press), props);
}

function messageForm(label, verb, type, fields, done, ...others) {
  const key = JSON.stringify([type, fields]);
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
      if (!event.repeat) event.target.form.requestSubmit();
    }
  };
  return h(
    "form.message",
    { key, onsubmit },
    h("textarea", { name: "text", rows: 1, required: "", placeholder: label, "aria-label": label, onkeydown, oninput }, drafts.get(key)),
    h("button.primary", { "data-acts": "" }, verb),
    others,
  );
}

function callButtons(job, { seq, elapsed, deadline, due, ceiling, paused }) {
  if (!isOurs(job) || paused) return null;
  const fields = { job: job.key, call: seq };
  const seconds = Math.min(Math.max(deadline, 60), ceiling - Math.max(due, elapsed));
  return h(
    "div.buttons",
    dangerButton("Stop call", "stop", fields, "The call is being stopped."),
    seconds > 0 && actionButton(`Give it ${duration(seconds)} more`, "extend", { ...fields, seconds }, "It has more time."),
  );
}

function jobButtons(job) {
  if (model.link !== "live") return null;
  const { retryable, batches } = model.status;
  const isInRunningBatch = batches.some((batch) => batch.name === job.batch && batch.running);
  const mayRetry = !job.live && (retryable.includes(job.key) || (isInRunningBatch && job.can.includes("retry")));
  return h(
    "div.buttons",
    job.can.includes("cancel") && dangerButton("Cancel job", "cancel", { job: job.key }, "The job is being cancelled."),
    mayRetry && actionButton("Retry job", "retry", { job: job.key }, "It will run again."),
  );
}
