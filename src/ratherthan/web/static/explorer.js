// Uploads, and controls that change the page and its address without losing the keyboard's place.

import { startConcepts, showExamples } from "./concepts.js";
import { json, parse, request, say } from "./requests.js";
import { startExplanation } from "./why.js";

const main = document.querySelector("main");
let content, loading;

async function start() {
  content?.abort();
  const { signal } = (content = new AbortController());
  startConcepts(main);
  await startExplanation(main, signal);
  showExamples(main, signal);
}

async function busy(work) {
  say("");
  main.setAttribute("aria-busy", "true");
  try {
    await work();
  } finally {
    main.removeAttribute("aria-busy");
  }
}

async function go(address) {
  loading?.abort();
  const { signal } = (loading = new AbortController());
  const page = parse(await (await request(address, { signal })).text());
  const focused = document.activeElement.id;
  main.replaceChildren(...page.querySelector("main").children);
  document.title = page.title;
  history.pushState(null, "", address);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  start();
}

function submit(form, changed) {
  const fields = new FormData(form);
  // A near miss belongs to its foil.
  if (changed === "rather_than") fields.delete("near_miss");
  const query = new URLSearchParams([...fields].filter(([, value]) => value !== ""));
  return busy(() => go(`${form.getAttribute("action")}?${query}`)).catch((error) => {
    if (error.name !== "AbortError") form.reset();
    throw error;
  });
}

main.addEventListener("change", ({ target }) => target.form?.matches("[data-live]") && submit(target.form, target.name));
main.addEventListener("submit", (event) => event.preventDefault());
main.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-live]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  await busy(() => go(link.href));
  scrollTo(0, 0);
});
addEventListener("popstate", () => location.hash || location.reload());

const picker = document.querySelector("#upload");

async function upload(file) {
  const limit = Number(picker.dataset.limit);
  if (file.size > limit) throw new Error(`${file.name} is over the limit of ${limit / 2 ** 20} MiB. Scale it down.`);
  const { id } = await json(`/api/uploads?${new URLSearchParams({ name: file.name })}`, { method: "POST", body: file });
  await go(`/images/${id}`);
  scrollTo(0, 0);
}

picker.addEventListener("change", () => {
  const [file] = picker.files;
  picker.value = "";
  if (file) busy(() => upload(file));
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
    const [file] = event[holder].files;
    dropping.hidden = true;
    if (!file) return;
    event.preventDefault();
    busy(() => upload(file));
  });
}

start();
