// What a job has changed. Every file is listed, and its patch is fetched when it is opened.

const FILES = 200; // that are listed at first
const SMALL_DIFF = { files: 10, lines: 300 }; // up to which every file begins open
const BLOCK = 200; // lines; the style sheet guesses a block's height from this
const toggled = new Map(); // the files that a person has opened or closed
const fetching = new Set();

const patchKey = (job, commit, number) => `${job} ${commit} ${number}`;
const plusMinus = (added, removed) => `+${NUMBER.format(added)} \u2212${NUMBER.format(removed)}`;

async function fetchPatch(job, key, number, whole) {
  if (fetching.has(key) || model.link !== "live") return;
  fetching.add(key);
  const error = await request("patch", { job: job.key, file: number, whole });
  fetching.delete(key);
  if (!model.patches.has(key) && model.link === "live") model.patches.set(key, { text: "", note: sentence(error ?? "the result has changed") });
  redraw();
}

function changes(job, { ref, path }, diff) {
  if (!diff) return h("p.dim", whyNoDetail());
  const { files, commit, note } = diff;
  const sum = (name) => files.reduce((total, file) => total + file[name], 0);
  const isSmall = files.length <= SMALL_DIFF.files && sum("added") + sum("removed") <= SMALL_DIFF.lines;
  const size = files.length ? `${count(files.length, "file")}, ${plusMinus(sum("added"), sum("removed"))}` : !note && "nothing";
  const left = filter.allFiles ? 0 : files.length - FILES;
  const listed = left > 0 ? files.slice(0, FILES) : files;
  return [
    h("div.about", facts([["Changed", size], ["Result", ref], ["Worktree", path]])),
    note && h("p.dim", note),
    files.length > 0 && h("ol.card.files", listed.map((file, number) => fileEntry(job, patchKey(job.key, commit, number), file, number, isSmall))),
    left > 0 && button(`List the other ${count(left, "file")}`, () => setFilter({ allFiles: true }), { class: "more" }),
  ];
}

function fileEntry(job, key, file, number, beginsOpen) {
  const isOpen = toggled.get(key) ?? beginsOpen;
  const toggle = () => {
    toggled.set(key, !isOpen);
    redraw();
  };
  const label = [
    h("code", file.from === null ? file.path : `${file.from} \u2192 ${file.path}`),
    file.change !== "changed" && h("span.tag", file.change),
    h("span.dim.size", file.added === null ? "binary" : plusMinus(file.added, file.removed)),
  ];
  return h("li", { key }, button(label, toggle, { class: "file", "data-step": "", "aria-expanded": isOpen }), isOpen && patchOf(job, key, number));
}

function patchOf(job, key, number) {
  const found = model.patches.get(key);
  if (!found) {
    fetchPatch(job, key, number, false);
    return h("p.dim", whyNoDetail());
  }
  found.drawn ??= found.text && patchBox(found.text);
  const rest = found.is_cut && button("Show all of it", () => fetchPatch(job, key, number, true), { class: "whole" });
  return [found.drawn, found.note && h("p.dim", found.note), rest];
}

// A patch may have a million lines. The browser lays out only the blocks that are in sight.
function patchBox(text) {
  const hunks = text.search(/^@@/m);
  const header = hunks < 0 ? text : text.slice(0, hunks);
  const lines = text.slice(header.length).split(/(?<=\n)/);
  const blocks = [];
  for (let first = 0; first < lines.length; first += BLOCK) blocks.push(h("div", runsOfLines(lines.slice(first, first + BLOCK))));
  return h("pre.diff", { tabindex: 0, class: blocks.length > 5 && "long" }, h("span.dim", header), blocks);
}

function runsOfLines(lines) {
  const tones = { "+": "added", "-": "removed", "@": "dim" };
  const runs = [];
  for (const line of lines) {
    if (runs.length && tones[runs.at(-1)[0]] === tones[line[0]]) runs[runs.length - 1] += line;
    else runs.push(line);
  }
  return runs.map((run) => (tones[run[0]] ? h("span", { class: tones[run[0]] }, run) : run));
}
