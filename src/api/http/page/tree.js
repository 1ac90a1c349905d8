// The tree browser. The place is kept in the URL's fragment, and the login only in memory.

import { byId, bytes, count, date, el, visible, zxid } from "./text.js";

const PERMISSIONS = { c: 4, d: 8, r: 1, w: 2, a: 16 };

let enabled;
let headers = {};
let latestVisit;

export function enableTree(on) {
  if (on === enabled) return;
  enabled = on;
  byId("login").hidden = !on;
  if (on) visit();
  else byId("tree").replaceChildren(el("p", "notice", "The browser is off. ", el("code", "", "http.treeBrowser=true"), " turns it on."));
}

addEventListener("hashchange", () => enabled && visit());

byId("login").onsubmit = (event) => {
  event.preventDefault();
  const login = new TextEncoder().encode(event.target.login.value);
  headers = login.length ? { Authorization: `Basic ${btoa(String.fromCharCode(...login))}` } : {};
  visit();
};

async function visit() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (!place.has("path")) place.set("path", "/");
  latestVisit = place;
  const view = await read(place).then(
    (node) => el("div", "node", children(place.get("path"), node), details(node)),
    (error) => el("p", "notice", visible(error.message)),
  );
  if (latestVisit === place) byId("tree").replaceChildren(trail(place.get("path")), view);
}

async function read(place) {
  const response = await fetch(`tree.json?${place}`, { headers });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function link(text, place) {
  const anchor = el("a", "", visible(text));
  anchor.href = `#${new URLSearchParams(place)}`;
  // Following a link to where we are reads the node again.
  anchor.onclick = () => void (anchor.hash === location.hash && visit());
  return anchor;
}

function trail(path) {
  const names = path.split("/").filter(Boolean);
  const steps = names.flatMap((name, n) => [n > 0 && "/", link(name, { path: `/${names.slice(0, n + 1).join("/")}` })]);
  return el("nav", "trail", link("/", { path: "/" }), ...steps);
}

function children(path, node) {
  const items = node.children.map((name) => link(name, { path: `${path === "/" ? "" : path}/${name}` }));
  if (node.more) items.push(link("next page…", { path, after: node.children.at(-1) }));
  const total = node.child_count === 1 ? "1 child" : `${count(node.child_count)} children`;
  return el("ul", "children", el("li", "faint", total), ...items.map((item) => el("li", "", item)));
}

function details(node) {
  const letters = (perms) => Object.keys(PERMISSIONS).filter((letter) => perms & PERMISSIONS[letter]).join("");
  const facts = {
    Node: `${node.lifetime}, version ${node.version}, ${bytes(node.data_bytes)}`,
    Created: zxid(node.czxid),
    Modified: el("span", "", zxid(node.mzxid), node.mtime_ms > 0 && ` at ${date(node.mtime_ms)}`),
    ACL: el("code", "", visible(node.acl.map(({ who, perms }) => `${who}:${letters(perms)}`).join(", "))),
  };
  const { text, hex, cut } = node.data ?? {};
  const data = hex?.replace(/../g, "$& ") ?? visible(text ?? "");
  return el(
    "div", "details",
    data && el("pre", "", data),
    cut && el("p", "faint", "Only the start is shown."),
    el("dl", "", ...Object.entries(facts).flatMap(([name, fact]) => [el("dt", "", name), el("dd", "", fact)])),
  );
}
