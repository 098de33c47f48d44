// A job's `standing` comes from the server. This adds only what depends on the clock or the link.

const SILENT_FOR = 120; // seconds without news, after which a working job is worth a look
const UNFINISHED = ["pending", "interrupted"];

const isCurrent = () => model.link === "live" || model.link === "report";
const isOpen = (job) => job.live;
const isOurs = (job) => model.link === "live" && job.live && job.owner === model.status.owner;
const isFinished = (job) => !job.live && !UNFINISHED.includes(job.standing);
// In team/B/A, the member B answers what A asks it. Only A can speak there.
const isBetweenMembers = (conversation) => /^team\/[^/]+\//.test(conversation);
const isOverdue = (call) => !call.paused && call.deadline !== null && call.elapsed > call.deadline;
const isInDoubt = (call) => !call.paused && ["stuck", "doubtful"].includes(call.finding);

// Our own supervisor lists its open calls. For any other job, the store has the latest one.
function openCalls(job) {
  if (!isCurrent() || !isOpen(job)) return [];
  if (job.owner === model.status.owner) return model.status.callsByJob.get(job.key) ?? [];
  if (!job.call) return [];
  return [{ ...job.call, job: job.key, elapsed: timeOf(job) - job.call.start, due: job.call.deadline, paused: job.state === "waiting" }];
}

// Only a job's own supervisor knows whom it waits for. In doubt, it is worth a person's look.
function waitsForPerson(job) {
  const { owner, requests, asks } = model.status;
  return job.owner !== owner || asks > requests.length || requests.some((entry) => entry.job === job.key);
}

function stateOf(job) {
  if (!job.live) return isMended(job) ? "mended" : job.standing;
  if (!isCurrent()) return "unknown";
  if (job.state === "waiting") return waitsForPerson(job) ? "waiting" : "waiting_for_agent";
  if (job.state !== "working") return job.state;
  const calls = openCalls(job);
  if (calls.some(isOverdue)) return "overdue";
  if (calls.some(isInDoubt)) return "in_doubt";
  return !calls.length && !job.call && now() - job.updated > SILENT_FOR ? "silent" : "working";
}

// A job that runs again keeps its id. A message that is sent to a conversation again keeps its words.
function runNames(job) {
  const byId = JSON.stringify([job.batch, job.conversation, job.id]);
  return job.conversation ? [byId, JSON.stringify([job.conversation, job.prompt])] : [byId];
}

function laterRun(job) {
  if (!model.latestRuns) {
    model.latestRuns = new Map();
    const inOrder = [...model.jobs.values()].sort((a, b) => a.created - b.created || b.replaced - a.replaced);
    for (const each of inOrder) for (const name of runNames(each)) model.latestRuns.set(name, each);
  }
  return runNames(job).map((name) => model.latestRuns.get(name)).find((other) => other && other.key !== job.key);
}

function isMended(job) {
  return ["failed", "blocked", "interrupted"].includes(job.status) && !job.replaced && laterRun(job)?.status === "succeeded";
}

// Seconds from the job's start.
function timeOf(job) {
  return job.at + (isOpen(job) && job.state !== "queued" ? Math.max(0, now() - job.updated) : 0);
}
