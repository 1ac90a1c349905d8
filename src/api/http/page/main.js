// Asks for status.json every second, and shows it.

import { Chart, linear, logarithmic } from "./chart.js";
import { byId, bytes, clock, count, date, el, fill, micros, plural, rate, span, zxid } from "./text.js";
import { enableTree } from "./tree.js";

const charts = [
  new Chart(byId("throughput"), { commits_per_s: "commits", reads_per_s: "reads here", writes_per_s: "writes here" }, linear, rate),
  new Chart(byId("latency"), { request_p50_us: "p50", request_p99_us: "p99", sync_p99_us: "disk sync p99" }, logarithmic, micros),
];

// The one line that an operator must read: its tone, its headline and the reason.
function verdict(status) {
  const voters = status.members.filter((member) => member.voting);
  const up = voters.filter((member) => member.health === "UP").length;
  const spare = up - Math.floor(voters.length / 2) - 1;
  const tally = `${up} of ${plural(voters.length, "voter")} up`;
  if (status.reason) return ["bad", spare < 0 ? "No quorum" : "Not serving", `${tally}: ${status.reason}`];
  if (!status.ready && status.leader) return ["warn", "Catching up", `with server ${status.leader}`];
  if (!status.ready) return ["bad", spare < 0 ? "No quorum" : "No leader", tally];
  if (!status.members.some((member) => member.id === status.id)) {
    return ["warn", "Not a member", "this server has been removed, or is yet to be added"];
  }
  const full = voters.find((member) => member.disk_is_low);
  if (full) return ["bad", "Disk nearly full", `on server ${full.id}, so only reads and deletes are accepted`];
  const forked = status.members.find((member) => member.forked);
  if (forked) return ["bad", "Forked history", `on server ${forked.id}, which holds writes that this one lacks`];
  const reason = `server ${status.leader} leads; ${tally}, ${spare > 0 ? spare : "none"} to spare`;
  if (status.members.some((member) => member.health !== "UP")) return ["warn", "Degraded", reason];
  return status.settled ? ["good", "Healthy", reason] : ["warn", "Changing members", reason];
}

function announce(tone, headline, reason) {
  byId("verdict").className = tone;
  fill(byId("verdict"), el("strong", "", headline), el("span", "", reason));
  document.title = `${headline} · zabra`;
}

function figures(status) {
  const figure = (label, value, note) => el("div", "", el("dt", "", label), el("dd", "", value), el("dd", "note", note));
  return [
    figure("Role", status.role[0] + status.role.slice(1).toLowerCase(), `up ${span(status.uptime_s)}`),
    figure("Epoch", status.epoch, status.leader ? `led by server ${status.leader}` : "no leader"),
    figure("Applied zxid", zxid(status.applied_zxid), `record ${count(parseInt(status.applied_zxid.slice(2).slice(-8), 16))} of the epoch`),
    figure("Nodes", count(status.nodes), `${bytes(status.data_bytes)} of data`),
    figure("Sessions", count(status.sessions), plural(status.ephemerals, "ephemeral")),
    figure("Watches", count(status.watches), "on this server"),
    figure("Disk", bytes(status.disk_used_bytes), `${bytes(status.disk_free_bytes)} free`),
  ];
}

function memberRow(member, status) {
  const tone = { UP: "good", SUSPICIOUS: "warn", DOWN: "bad" }[member.health];
  const vote = member.voting ? "voter" : member.observer ? "observer" : "awaits its seat";
  const number = (value) => el("td", "number", value ?? "–");
  return el(
    "tr", "",
    el("td", "", el("b", "", `Server ${member.id}`), member.id === status.id && el("small", "", "this one")),
    el("td", "", member.role ? el("span", `role ${member.role.toLowerCase()}`, member.role) : "–"),
    el("td", "", el("span", `health ${tone}`, member.health), member.disk_is_low && el("small", "", "disk low"),
      member.forked && el("small", "", "forked or foreign history")),
    el("td", "", vote),
    el("td", "", member.address ? el("code", "", member.address) : "standalone"),
    number(member.last_zxid && zxid(member.last_zxid)),
    number(member.lag == null ? null : count(member.lag)),
    number(member.version),
  );
}

// Joins each spell of LOOKING to the role that ended it, if one has.
function elections(changes) {
  const all = [];
  for (const change of changes) {
    if (!all.length || all.at(-1).outcome) all.push({ at_ms: change.at_ms, reasons: new Set() });
    all.at(-1).reasons.add(change.reason);
    all.at(-1).round = change.round;
    if (change.role !== "LOOKING") all.at(-1).outcome = change;
  }
  return all;
}

function electionItem({ at_ms, reasons, round, outcome }, now) {
  const took = outcome && (outcome.at_ms > at_ms ? micros(1000 * (outcome.at_ms - at_ms)) : "under 1 ms");
  return el(
    "li", outcome ? "" : "open",
    el("time", "", now - at_ms < 86_400_000 ? clock(at_ms) : date(at_ms)),
    el(
      "div", "",
      el("b", "", outcome ? `Server ${outcome.leader} leads` : "Looking for a leader"),
      el("small", "", outcome ? `round ${round}, took ${took}` : `round ${round}`),
      el("p", "", [...reasons].join(" → ")),
    ),
  );
}

function show(status) {
  const past = elections(status.elections);
  announce(...verdict(status));
  const clusterId = status.cluster ? ["cluster id ", el("code", "", status.cluster)] : ["not yet in an ensemble"];
  fill(byId("identity"), el("b", "", `Server ${status.id}`), el("span", "", ...clusterId), el("span", "", `v${status.version}`));
  fill(byId("figures"), ...figures(status));
  fill(byId("members"), ...status.members.map((member) => memberRow(member, status)));
  fill(byId("elections"), ...past.toReversed().map((election) => electionItem(election, status.now_ms)));
  charts.forEach((chart) => chart.show(status.history, past, status.now_ms));
  enableTree(status.tree_browser);
}

async function refresh(lastHeard) {
  const asked = fetch("status.json", { signal: AbortSignal.timeout(3000) });
  const status = await asked.then((response) => response.json()).catch(() => null);
  setTimeout(refresh, 1000, status ? Date.now() : lastHeard);
  document.body.classList.toggle("stale", !status);
  if (status) show(status);
  else announce("bad", "No answer", `this server was last heard at ${clock(lastHeard)}`);
}

refresh(Date.now());
