// The supervisor says how each job stands, in its `sign`. This adds only what depends on the link.

const UNFINISHED = ["pending", "interrupted"];

const isCurrent = () => model.link === "live" || model.link === "report";
const isOurs = (job) => model.link === "live" && job.live && job.owner === model.status.owner;
const isFinished = (job) => !job.live && !UNFINISHED.includes(job.standing);
// In team/B/A, the member B answers what A asks it. Only A can speak there.
const isBetweenMembers = (conversation) => /^team\/[^/]+\//.test(conversation);
const stateOf = (job) => (job.live && !isCurrent() ? "unknown" : job.sign);
const openCalls = (job) => (isCurrent() && job.live && model.status.callsByJob.get(job.key)) || [];

// Seconds from the job's start.
const timeOf = (job) => job.at + (job.is_ticking ? Math.max(0, now() - job.updated) : 0);
