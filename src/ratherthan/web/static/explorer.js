// Uploads, and controls that change the page and its address without losing the keyboard's place.

import { startConcepts, showExamples } from "./concepts.js";
import { json, loading, parse, request, retrying, say, withLabel } from "./requests.js";
import { startExplanation } from "./why.js";

const main = document.querySelector("main");
const place = () => location.pathname + location.search.replace(/[?&]swap=[^&]*/, "");
let content, going, shown = place();

async function showFindings(signal) {
  const card = main.querySelector("#findings");
  if (card) card.replaceChildren(...parse(await (await request("/findings", { signal })).text()).body.children);
}

async function start() {
  content?.abort();
  const { signal } = (content = new AbortController());
  startConcepts(main);
  await startExplanation(main, signal);
  loading(() => showExamples(main, signal));
  loading(() => showFindings(signal));
}

let pending = 0;

function busy(work) {
  say("");
  return retrying(async () => {
    pending++;
    main.setAttribute("aria-busy", "true");
    await work().finally(() => --pending || main.removeAttribute("aria-busy"));
  });
}

// The latest wish wins, whichever answer comes first.
function turn() {
  going?.abort();
  return (going = new AbortController()).signal;
}

async function go(address, signal = turn()) {
  const page = parse(await (await request(address, { signal })).text());
  const focused = document.activeElement.id;
  main.replaceChildren(...page.querySelector("main").children);
  document.title = page.title;
  history.pushState(null, "", withLabel(address));
  shown = place();
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  start();
}

function submit(form, changed) {
  const fields = new FormData(form);
  // A near miss belongs to its foil.
  if (changed === "rather_than") fields.delete("near_miss");
  const query = new URLSearchParams([...fields].filter(([, value]) => value !== ""));
  return busy(() =>
    go(`${form.getAttribute("action")}?${query}`).catch((error) => {
      if (error.name !== "AbortError") form.reset();
      throw error;
    }),
  );
}

async function download(address) {
  const response = await request(address);
  const name = decodeURIComponent(response.headers.get("content-disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

main.addEventListener("change", ({ target }) => target.form?.matches("[data-live]") && submit(target.form, target.name));
addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id === "ask") submit(event.target);
});
main.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-live], a[download]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  busy(() => (link.matches("[download]") ? download(link.href) : go(link.href).then(() => scrollTo(0, 0))));
});
// A page from the browser's history may show what is no longer stored.
addEventListener("popstate", () => place() === shown || location.reload());
addEventListener("pageshow", (event) => event.persisted && location.reload());

const picker = document.querySelector("#upload");
const MOST_PHOTOS = 8;

async function upload(file, signal) {
  const limit = Number(picker.dataset.limit);
  if (file.size > limit) throw new Error(`${file.name} is over the limit of ${limit / 2 ** 20} MiB. Scale it down.`);
  const { id } = await json(`/api/uploads?${new URLSearchParams({ name: file.name })}`, { method: "POST", body: file, signal });
  return withLabel(`/images/${id}`);
}

async function explain([first, ...others]) {
  if (others.length >= MOST_PHOTOS) throw new Error(`Drop at most ${MOST_PHOTOS} photos at once.`);
  const signal = turn();
  await go(await upload(first, signal), signal);
  scrollTo(0, 0);
  const links = [];
  for (const file of others) links.push([file.name, await upload(file, signal)]);
  if (links.length) say(`This is ${first.name}. Also dropped:`, links);
}

picker.addEventListener("change", () => {
  const files = [...picker.files];
  picker.value = "";
  if (files.length) busy(() => explain(files));
});

const dropping = document.querySelector("#dropping");
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  dropping.hidden = false;
});
dropping.addEventListener("dragleave", () => (dropping.hidden = true));
for (const [name, holder] of [["drop", "dataTransfer"], ["paste", "clipboardData"]]) {
  addEventListener(name, (event) => {
    const files = [...event[holder].files];
    dropping.hidden = true;
    if (!files.length) return;
    event.preventDefault();
    const folder = [...event[holder].items].map((item) => item.webkitGetAsEntry()).find((entry) => entry?.isDirectory);
    if (folder) say(`${folder.name} is a folder. Drop a photo from it.`);
    else busy(() => explain(files));
  });
}

start();
