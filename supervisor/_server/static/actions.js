// What a person can do.

let toast = null;
let armed = null; // the button that has been pressed once, and asks for a second press

function say(text, tone) {
  const mine = (toast = { text, tone });
  setTimeout(() => {
    if (toast === mine) toast = null;
    redraw();
  }, 6000);
  redraw();
}

async function act(type, fields, done) {
  const error = await request(type, fields);
  say(error ? `${sentence(error)}.` : done, error ? "bad" : "good");
  return !error;
}

// The second half of a double click could land on the card that takes this one's place.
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
  return button(armed === name ? `Confirm: ${label.toLowerCase()}` : label, press, props);
}

function messageForm(label, verb, type, fields, done, ...others) {
  const onsubmit = async (event) => {
    event.preventDefault();
    const box = event.target.elements.text;
    const text = box.value;
    if ((await act(type, { ...fields, text }, done)) && box.value === text) box.value = "";
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      event.target.form.requestSubmit();
    }
  };
  return h(
    "form.message",
    { key: JSON.stringify(fields), onsubmit },
    h("textarea", { name: "text", rows: 1, required: "", placeholder: label, "aria-label": label, onkeydown }),
    h("button.primary", verb),
    others,
  );
}

function requestCard({ id, job, tool, text }) {
  const who = h("a", { href: link("job", job) }, model.jobs.get(job)?.id ?? "A job");
  const fields = { request: id };
  const deny = (label) => button(label, once(() => act("deny", fields, "Denied.")));
  return h(
    "article.card.request",
    { key: id },
    h("p", who, tool === null ? " asks" : [" wants to use ", h("strong", tool)]),
    text && h(tool === null ? "p.question" : "pre", { tabindex: 0 }, text),
    tool === null
      ? messageForm("Your answer", "Answer", "answer", fields, "Answered.", deny("Decline"))
      : h("div.buttons", button("Approve", once(() => act("approve", fields, "Approved.")), { class: "primary" }), deny("Deny")),
  );
}

function gateCard({ id, text, worker, prompt }) {
  const open = once(() => act("open_gate", { gate: id }, "The gate is open."));
  return h(
    "article.card.request",
    { key: `gate ${id}` },
    h("p", "A gate holds ", h("strong", id), worker && ` for ${worker}`),
    h("p.question", { tabindex: 0 }, text),
    h("pre", { tabindex: 0 }, prompt),
    h("div.buttons", button("Open the gate", open, { class: "primary" }), dangerButton("Refuse", "refuse_gate", { gate: id }, "Refused.")),
  );
}

function needsYou(requests, gates = []) {
  if (!(requests.length + gates.length)) return null;
  // Without a connection the cards stay, so that an answer which is half typed is not lost.
  const disabled = model.link === "live" ? null : "";
  return h("section.needs", h("h2", "Needs you"), h("fieldset.cards", { disabled }, requests.map(requestCard), gates.map(gateCard)));
}

function callButtons(job, { seq, elapsed, deadline, due, ceiling, paused }) {
  if (!isOurs(job) || paused) return null;
  const fields = { job: job.key, call: seq };
  const seconds = Math.min(Math.max(deadline, 60), ceiling - Math.max(due, elapsed));
  const more = () => act("extend", { ...fields, seconds }, "It has more time.");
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
    isOpen(job) && dangerButton("Cancel job", "cancel", { job: job.key }, "The job is being cancelled."),
    mayRetry && button("Retry job", () => act("retry", { job: job.key }, "It will run again."), { class: "primary" }),
  );
}
