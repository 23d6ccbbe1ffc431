// Keeps a page up to date. Every page and form works without it.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

const main = () => document.querySelector("main");
const pause = (ms) => new Promise((done) => setTimeout(done, ms));
const all = (node, selector) => [...node.querySelectorAll(selector)];

// Changes `old` into `fresh` in place, so that focus, selection, scroll and typed text stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const atEnd = old.matches(".log") && old.scrollHeight - old.scrollTop - old.clientHeight < 24;
  const key = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = Map.groupBy(old.childNodes, key);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(key(node))?.shift(), node]);
  // Moving a node would take its focus, so what is gone goes first.
  for (const node of [...spare.values()].flat()) node.remove();
  let place = old.firstChild;
  for (const [kept, node] of pairs) {
    // The text that stood beside a removed element is what moves.
    while (kept?.nodeType === Node.ELEMENT_NODE && place.nodeType === Node.TEXT_NODE) place = place.nextSibling;
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? node, place);
    if (kept) morph(kept, node);
  }
  if (atEnd) old.scrollTop = old.scrollHeight;
}

// A form is for one stop of one run. It is closed where it stands, and never becomes the next question.
function keepQuestions(fresh) {
  const asked = fresh.querySelector("#questions");
  if (!asked) return;
  all(main(), "form[data-stop]").forEach((form, index) => {
    const next = asked.querySelector(`#${CSS.escape(form.id)}`);
    if (next?.dataset.stop === form.dataset.stop) return;
    const closed = form.cloneNode(true);
    closed.querySelector(".closed").hidden = false;
    for (const button of all(closed, "button")) button.disabled = true;
    next?.remove();
    asked.insertBefore(closed, asked.children[index] ?? null);
  });
}

function connection(state, words) {
  root.dataset.connection = state;
  document.querySelector("#connection").textContent = words;
  document.querySelector("#offline").hidden = state !== "offline";
}

let request = new AbortController();

// Whether the page is still worth asking for.
async function load(headers) {
  const { signal } = request;
  const limited = AbortSignal.any([signal, AbortSignal.timeout(60000)]);
  // A request that may be cached makes every other for its address wait, a reload too.
  const answer = await fetch(location.href, { headers, signal: limited, cache: "no-store" });
  if (answer.status >= 500) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  signal.throwIfAborted();
  const fresh = page.querySelector("main");
  if (!fresh) throw new Error("not a page");
  const logs = all(main(), ".log");
  keepQuestions(fresh);
  morph(main(), fresh);
  showEnds(logs);
  document.title = page.title;
  return answer.ok;
}

function showEnds(except = []) {
  for (const log of all(main(), ".log")) if (!except.includes(log)) log.scrollTop = log.scrollHeight;
}

async function follow() {
  const { signal } = request;
  let failures = 0;
  while (!signal.aborted && !document.hidden && "version" in main().dataset) {
    if (!failures) connection("live", "Live");
    const began = Date.now();
    try {
      await load({ "Saga-Seen": failures ? "" : main().dataset.version });
      failures = 0;
    } catch {
      if (signal.aborted) return;
      failures += 1;
      connection("offline", "Offline");
    }
    await pause(failures ? Math.min(5000, 500 * failures) : began + 700 - Date.now());
  }
  if (!signal.aborted) connection("still", "");
}

function interrupt() {
  request.abort();
  request = new AbortController();
}

function resume() {
  interrupt();
  if (main()) follow();
}

// Opens a step, or another page of steps, without losing one's place.
async function go(address) {
  interrupt();
  const { signal } = request;
  history.replaceState(null, "", address);
  connection("loading", "Loading…");
  try {
    await load({});
  } catch {
    if (!signal.aborted) location.reload();
    return;
  }
  follow();
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(link.href);
  }
  if (event.target.closest("#theme")) {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
  }
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, textarea, select")) {
    event.preventDefault();
    document.querySelector("#find")?.focus();
  }
});

// A second click would start a second run.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (root.dataset.connection === "sending") return event.preventDefault();
  interrupt();
  connection("sending", "Sending…");
  // The person may stop the browser from sending it.
  setTimeout(resume, 30000);
});

// A browser has six connections to a server, so a hidden page gives up its own.
addEventListener("pageshow", resume);
addEventListener("visibilitychange", resume);
addEventListener("DOMContentLoaded", () => showEnds());
