// Concepts: their examples, their names, and marking them as spurious.

import { json, recovered, retrying, withConcepts, withLabel } from "./requests.js";

const EXAMPLES_AT_ONCE = 6;
// An id alone tells a group from a part. Single channels count on their own.
const kindOf = (element) => (element.closest("[data-kind=channels]") ? [["kind", "channels"]] : []);

// A few at a time, so that the first appear soon and other requests get their turn.
export async function showExamples(main, signal) {
  const waiting = [...main.querySelectorAll("[data-examples]:empty")];
  while (waiting.length) {
    const strips = waiting.splice(0, EXAMPLES_AT_ONCE);
    const among = JSON.parse(strips[0].closest("[data-among]")?.dataset.among ?? "[]").map((name) => ["among", name]);
    const query = [...kindOf(strips[0]), ...among, ["count", strips[0].dataset.count ?? 6]];
    const ids = strips.map((strip) => strip.dataset.examples);
    const found = await json(withConcepts("/api/examples", query, ids), { signal });
    found.forEach(({ crops }, at) => {
      const shown = crops.map((crop) => example(strips[at], crop));
      strips[at].replaceChildren(...(shown.length ? shown : ["none"]));
    });
  }
}

function example(strip, { index, picture }) {
  const link = Object.assign(document.createElement("a"), { href: withLabel(`/images/${index}`) });
  // Only a concept's own page stops at each example, or Tab would take ages to cross a list.
  if (!strip.dataset.count) link.tabIndex = -1;
  const alt = `Example of concept ${strip.dataset.examples}, from image ${index}`;
  link.append(Object.assign(new Image(), { src: picture, alt }));
  return link;
}

// One after another, so that the last edit wins. `keepalive` lets an edit outlive its page.
let edits = Promise.resolve();
const inTurn = (edit) => (edits = edits.then(edit, edit));
const addressOf = (element, id) => `/api/concepts/${id}?${new URLSearchParams(kindOf(element))}`;

function change(address, fields) {
  const headers = { "Content-Type": "application/json" };
  return json(address, { method: "PATCH", headers, body: JSON.stringify(fields), keepalive: true });
}

function startRenaming(form) {
  const [input, status] = form.children;
  const address = addressOf(form, form.dataset.id);

  function show({ name }, typed) {
    const unchanged = input.value === typed;
    input.defaultValue = name ?? "";
    if (unchanged) form.reset();
  }

  async function save(typed) {
    const saved = await change(address, { name: typed, previous_name: input.defaultValue }).catch(async (error) => {
      // A name that was given elsewhere can be replaced once it has been shown here.
      const stored = await json(address).catch(() => null);
      if (stored && (stored.name ?? "") !== input.defaultValue) show(stored, typed);
      throw error;
    });
    show(saved, typed);
    status.textContent = saved.confidence !== null ? "back to the automatic name" : saved.name ? "saved" : "name removed";
  }

  input.addEventListener("keydown", (event) => event.key === "Escape" && form.reset());
  // Enter after a failure changes nothing in the field, so it is no "change".
  let sending;
  function send() {
    const typed = input.value;
    if (typed === sending) return;
    sending = typed;
    status.textContent = "not saved";
    inTurn(() => retrying(() => save(typed).then(recovered))).then(() => (sending = undefined));
  }
  input.addEventListener("change", send);
  form.addEventListener("submit", () => input.value === input.defaultValue || send());
}

export function startConcepts(main) {
  main.querySelectorAll(".rename").forEach(startRenaming);
  const panel = main.querySelector("#suppress");
  if (!panel) return;
  const code = panel.querySelector("#command");
  let latest = 0;

  async function showCommand() {
    const turn = ++latest;
    const fields = [...new FormData(panel.querySelector("form"))].filter(([, value]) => value);
    const { command } = await json(`/api/suppress-command?${new URLSearchParams(fields)}`);
    if (turn !== latest) return;
    code.textContent = command;
    panel.hidden = !command;
  }

  panel.addEventListener("input", () => retrying(showCommand));
  panel.querySelector("#copy").addEventListener("click", () => {
    getSelection().selectAllChildren(code);
    // navigator.clipboard is missing on plain HTTP away from loopback.
    document.execCommand("copy");
  });
  for (const box of main.querySelectorAll("[data-spurious]")) {
    box.addEventListener("change", () => {
      const [address, spurious] = [addressOf(box, box.dataset.spurious), box.checked];
      retrying(async () => {
        try {
          box.defaultChecked = (await inTurn(() => change(address, { spurious }))).spurious;
        } finally {
          box.checked = box.defaultChecked;
        }
        await showCommand();
        recovered();
      });
    });
  }
}
