// @ts-check
// The one line that an operator must read.

/** @import { Member, Status } from "./api" */
import { plural } from "./text.js";

/** @param {Member} member */
export const isCatchingUp = (member) => !member.ready && (member.role === "FOLLOWING" || member.role === "OBSERVING");

/** @param {Member} member */
const isShort = (member) => member.disk_is_low || member.memory_is_low;

/**
 * @param {Status} status
 * @returns {[tone: "good" | "warn" | "bad", headline: string, reason: string]}
 */
export function verdict(status) {
  const voters = status.members.filter((member) => member.counted);
  const running = voters.filter((member) => member.health === "UP");
  const up = running.filter((member) => member.voting);
  const majority = Math.floor(voters.length / 2) + 1;
  const voteless = running.length > up.length ? ` (and ${running.length - up.length} running without a vote)` : "";
  const tally = `${up.length} of ${plural(voters.length, "voter")} up${voteless}`;
  if (status.reason) return ["bad", up.length < majority ? "No quorum" : "Not serving", `${tally}: ${status.reason}`];
  if (!status.leader) return ["bad", up.length < majority ? "No quorum" : "No leader", tally];
  if (!status.members.some((member) => member.id === status.id)) {
    return ["warn", "Not a member", "this server has been removed, or is yet to be added"];
  }
  if (!status.ready && status.leader === status.id) return ["warn", "Taking over", `server ${status.id} is elected; ${tally}`];
  const full = voters.find(isShort);
  const shortage = full?.disk_is_low ? "Disk nearly full" : "Memory nearly full";
  if (full && status.refusal) return ["bad", shortage, `on server ${full.id}: ${status.refusal}`];
  if (full) return ["warn", shortage, `on server ${full.id}, which steps aside until it has room`];
  const forked = status.members.find((member) => member.forked);
  if (forked) return ["bad", "Forked history", `on server ${forked.id}, which holds writes that this one lacks`];

  const spare = up.filter((member) => member.ready).length - majority;
  const troubles = status.members.flatMap((member) => trouble(member) ?? []);
  const reason = [...troubles, `server ${status.leader} leads`, `${tally}, ${spare > 0 ? spare : "none"} to spare`].join("; ");
  if (troubles.length) return ["warn", "Degraded", reason];
  return status.settled ? ["good", "Healthy", reason] : ["warn", "Changing members", reason];
}

/**
 * @param {Member} member
 * @returns {string | null}
 */
function trouble(member) {
  if (member.health === "DOWN") return `server ${member.id} is down`;
  if (member.health === "SUSPICIOUS") return `server ${member.id} is missing heartbeats`;
  if (isCatchingUp(member)) return `server ${member.id} is catching up`;
  return member.ready ? null : `server ${member.id} is not serving`;
}
