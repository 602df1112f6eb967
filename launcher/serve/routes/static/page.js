// Asks /status once a second, and shows it. Text only ever enters the page as a text node.

import { drawLatency, drawTree, duration } from "./drawing.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
const FIGURE_SECONDS = 10; // over which the rate and the latency at the top are taken
const STATUS_WORDS = {
  400: "Not JSON", 401: "No token", 403: "Another site", 404: "No such model", 408: "Too slow", 413: "Too large",
  415: "Compressed", 422: "Wrong input", 429: "Too busy", 502: "Failed at a site", 503: "No quorum", 504: "Out of time",
};

const $ = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
let form = null; // what the fields on the page were made from

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function listItem(name, value, tone = "", notes = []) {
  return element("li", "", element("b", "", name), element("span", tone, value), ...notes.map((note) => element("p", "note", note)));
}

// Only if it differs, so that a reader's selection is kept.
function fill(id, children) {
  const fresh = $(id).cloneNode(false);
  fresh.append(...children);
  if (!fresh.isEqualNode($(id))) $(id).replaceChildren(...fresh.childNodes);
}

function ask(path, options) {
  const token = sessionStorage.getItem("token");
  return fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
}

// The state of the swarm

async function refresh() {
  let response, status;
  try {
    response = await ask("status", { signal: AbortSignal.timeout(PATIENCE_MS) });
    status = await response.json();
  } catch {
    $("live").classList.add("stale");
    showState("Out of reach", "bad", "The gateway doesn't answer.");
    return;
  }

  const isLocked = response.status === 401;
  $("sign-in").hidden = !isLocked;
  $("token-refused").hidden = !sessionStorage.getItem("token");
  $("live").hidden = !response.ok;
  $("live").classList.remove("stale");
  if (response.ok) show(status);
  else showState("Locked", "doubt", isLocked ? null : status.error);
}

function showState(word, tone, why) {
  $("state").className = `pill ${tone}`;
  fill("state", [word]);
  $("why-not").hidden = !why;
  fill("why-not", [why ?? ""]);
}

function show(status) {
  const { swarm, model, recent } = status;
  document.title = status.name;
  fill("name", [status.name]);
  fill("version", [`peerfuse ${status.version}`]);
  showState(status.why_not ? "Not ready" : "Ready", status.why_not ? "bad" : "good", status.why_not);

  $("tree-card").hidden = !swarm;
  if (swarm) drawTree($("tree"), swarm, (name) => standing(swarm, name).tone);
  fill("sites-title", [model ? "Made from" : "Sites"]);
  fill("sites", swarm ? sites(swarm, status.warnings) : (model?.contributors ?? []).map((name) => listItem(name, "")));
  fill("figures", figures(status));
  drawLatency($("latency"), recent);
  fill("failures", recent.failures.length ? recent.failures.map(failure) : [element("li", "note", "None since the gateway started.")]);
  showFields(status.form);
}

function standing(swarm, name) {
  if (Object.hasOwn(swarm.missing, name)) return { word: "missing", tone: "bad", notes: [swarm.missing[name]] };
  const site = swarm.sites[name] ?? {};
  const lostLinks = swarm.links_down.filter(([from]) => from === name).map(([, to, why]) => `can't reach ${to} directly: ${why}`);
  const notes = [...(site.differs ?? []), ...lostLinks];
  return site.no_vote ? { word: "no vote", tone: "doubt", notes: [site.no_vote, ...notes] } : { word: "up", tone: "good", notes };
}

function sites(swarm, warnings) {
  const items = [...Object.keys(swarm.missing), ...swarm.up].map((name) => {
    const { word, tone, notes } = standing(swarm, name);
    return listItem(name, word, tone, notes);
  });
  return [...items, ...warnings.map((text) => element("li", "", element("p", "note doubt", text)))];
}

function figures({ swarm, model, recent }) {
  const figure = (title, value, unit = "") => element("div", "", element("dt", "", title), element("dd", "", value, element("small", "", unit)));
  const latest = recent.seconds.filter(({ ago, answered }) => answered && ago > 0 && ago <= FIGURE_SECONDS);
  const medians = latest.map(({ median }) => median).sort((a, b) => a - b);
  const rate = sum(latest.map(({ answered }) => answered)) / FIGURE_SECONDS;
  return [
    swarm
      ? figure("Sites up", `${swarm.up.length} of ${swarm.up.length + Object.keys(swarm.missing).length}`, `quorum ${swarm.quorum}`)
      : figure("Model file", model?.kind ?? "–"),
    figure("Answers", count(rate < 10 ? rate : Math.round(rate)), "a second"),
    figure("Median latency", medians.length ? duration(medians[medians.length >> 1]) : "–"),
    figure("Failures", count(sum(recent.seconds.map(({ failed }) => failed))), `in ${recent.span / 60} min`),
  ];
}

function failure({ status, route, ago, count: times }) {
  const when = ago < 60 ? `${Math.round(ago)} s` : ago < 3600 ? `${Math.round(ago / 60)} min` : `${Math.round(ago / 3600)} h`;
  return listItem(`${status} ${STATUS_WORDS[status] ?? "Failed"}`, `${count(times)} ×`, "bad", [`${route}, ${when} ago`]);
}

// Trying a row

function showFields(wanted) {
  if (JSON.stringify(wanted) === JSON.stringify(form)) return;
  const typed = new Map([...$("fields").querySelectorAll("input")].map((input) => [input.name, input.value]));
  const field = (name, className = "") =>
    element("label", className, name, Object.assign(element("input", ""), { name, value: typed.get(name) ?? "", autocapitalize: "off" }));

  form = wanted;
  const fields = form.fields.length ? form.fields.map(({ name }) => field(name)) : [field("The row, as JSON or as plain text", "whole")];
  $("fields").replaceChildren(...fields);
}

// A number keeps its spelling, which a float of JavaScript's might not.
function cellAsJson(typed, isText) {
  const text = typed.trim();
  if (!text) return "null";
  return !isText && /^(-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?|true|false)$/.test(text) ? text : JSON.stringify(typed);
}

function rowAsJson() {
  const values = [...$("fields").querySelectorAll("input")].map((input) => input.value);
  if (!form.fields.length) return /^\s*[[{]/.test(values[0]) ? values[0] : JSON.stringify(values[0]);
  const cells = form.fields.map(({ is_text }, place) => cellAsJson(values[place], is_text));
  return form.named ? `{${form.fields.map(({ name }, place) => `${JSON.stringify(name)}: ${cells[place]}`)}}` : `[${cells}]`;
}

function answerOf({ rows: [row], rule, missing, warnings = [] }) {
  const shown = (value) => String(typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(5)) : (value ?? "–"));
  const { prediction, status, ...details } = row;
  if (status !== "ok") return [element("p", "bad", status)];
  const lines = Object.entries(rule ? { ...details, rule } : details).map(([name, value]) => listItem(name, shown(value)));
  const notes = [...Object.entries(missing).map(([name, why]) => `without ${name}: ${why}`), ...warnings];
  const headline = prediction === undefined ? [] : [element("p", "prediction", shown(prediction))]; // several targets have none
  return [...headline, element("ul", "list", ...lines), ...notes.map((text) => element("p", "note doubt", text))];
}

$("try").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    const response = await ask("predict", { method: "POST", body: `{"rows": [${rowAsJson()}]}` });
    const content = await response.json();
    fill("answer", response.ok ? answerOf(content) : [element("p", "bad", content.error)]);
  } catch {
    fill("answer", [element("p", "bad", "The gateway doesn't answer.")]);
  }
});

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  $("token").value = "";
  refresh();
});

for (;;) {
  await refresh().catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
