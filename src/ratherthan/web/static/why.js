// The explanation's page: heatmaps on both images, swaps, and edits of the photo.

import { json, loading, parse, recovered, request, retrying, withConcepts } from "./requests.js";

// Long enough that a pointer on its way elsewhere does not start the model.
const DWELL_MS = 200;

export async function startExplanation(main, signal) {
  const why = main.querySelector("#why");
  if (!why) return;
  const ask = (what, ids) => json(withConcepts(`${why.dataset.api}/${what}`, why.dataset.question, ids), { signal });
  const redraw = why.dataset.edited ? startEdits(why, signal) : null;
  if (why.querySelector(".swapper")) startSwaps(why, ask, redraw);
  if (!redraw) await startHeatmaps(why, ask, signal);
}

// Returns a function that fetches the edited photo for some parts, and gives the model's word with a way to show it.
function startEdits(why, signal) {
  const peek = why.querySelector("#peek");
  const figure = () => why.querySelector(".three > :last-child");
  for (const name of ["scroll", "pointerdown"]) addEventListener(name, () => (peek.hidden = true), { signal });

  return async (ids) => {
    const response = await request(withConcepts(why.dataset.edited, why.dataset.question, ids), { signal });
    const drawn = parse(await response.text()).querySelector("figure");
    const { margin, prediction } = drawn.parentElement.dataset;
    const show = () => {
      figure().replaceWith(drawn);
      // When the photo has scrolled away, a small copy stands in the corner.
      const frame = drawn.querySelector(".frame");
      peek.hidden = frame.getBoundingClientRect().top > -40;
      peek.replaceChildren(frame.cloneNode(true));
    };
    return { margin: Number(margin), prediction, show };
  };
}

async function startHeatmaps(why, ask, signal) {
  const photos = [...why.querySelectorAll(".photo img")];
  const plain = photos.map((photo) => photo.src);
  const peek = why.querySelector("#peek");
  const heatmaps = new Map();
  const cards = [...why.querySelectorAll(".concept")];
  const requested = new Set(cards.map((card) => card.dataset.concept));
  let current, timer;

  function draw() {
    const found = heatmaps.get(current?.dataset.concept);
    const sources = found ? [found.query, found.near_miss] : plain;
    photos.forEach((photo, place) => (photo.src = sources[place]));
    for (const card of cards) card.classList.toggle("shown", card === current);

    // When the photos have scrolled away, small copies stand in the corner that the concept leaves free.
    peek.hidden = !found || photos[0].getBoundingClientRect().top > -40;
    if (peek.hidden) return;
    peek.replaceChildren(...photos.map((photo) => photo.cloneNode()));
    peek.classList.toggle("left", current.getBoundingClientRect().left > innerWidth * 0.4);
  }

  async function load(ids) {
    for (const found of await ask("heatmaps", ids)) heatmaps.set(String(found.id), found);
    draw();
  }

  function show(element) {
    if (element === current) return;
    current = element;
    draw();
    clearTimeout(timer);
    const id = element?.dataset.concept;
    if (id && !requested.has(id)) timer = setTimeout(() => requested.add(id) && loading(() => load([id])), DWELL_MS);
  }

  for (const name of ["pointerover", "focusin"]) {
    why.addEventListener(name, (event) => show(event.target.closest("[data-concept]")));
  }
  // A finger leaves as soon as it lifts, and its choice should stay.
  why.addEventListener("pointerleave", (event) => event.pointerType === "touch" || show(null));
  why.addEventListener("focusout", () => show(null));

  addEventListener("scrollend", draw, { signal });

  if (!cards.length) return;
  await loading(async () => {
    await load(cards.map((card) => card.dataset.concept));
    for (const card of cards) {
      const picture = card.querySelector(".heatmap img");
      picture.src = heatmaps.get(card.dataset.concept)[card.matches(".lacks") ? "near_miss" : "query"];
      picture.hidden = false;
    }
  });
}

function startSwaps(why, ask, redraw) {
  const boxes = [...why.querySelectorAll("[name=swap]")];
  const part = (selector) => why.querySelector(selector);
  let latest = 0;

  function point(margin) {
    const place = 50 + (40 * margin) / (Number(why.dataset.margin) || 1);
    part(".gauge").style.setProperty("--at", `${Math.max(0, Math.min(100, place))}%`);
  }

  const ticked = () => boxes.filter((box) => box.checked).map((box) => box.value);
  const setTicks = (ids) => boxes.forEach((box) => (box.checked = ids.includes(box.value)));
  const usual = ticked();
  let shown = usual;

  // The address and the downloads carry the ticks that the page shows the outcome of.
  function withTicks(address) {
    const url = new URL(address);
    if (String(shown) === String(usual)) url.searchParams.delete("swap");
    else url.searchParams.set("swap", shown.join("-"));
    return url;
  }

  async function update(ids) {
    setTicks(ids);
    const turn = ++latest;
    const { margin, prediction, show } = await (redraw ? redraw(ids) : ask("swap", ids)).catch((error) => {
      if (turn === latest) setTicks(shown);
      throw error;
    });
    if (turn !== latest) return;
    shown = ticked();
    show?.();
    part("#swapped").textContent = ids.length || "Nothing";
    part("#says").textContent = prediction;
    part("#says").className = prediction === why.dataset.fact ? "contains" : "lacks";
    part("#margin").textContent = `${margin < 0 ? "" : "+"}${margin.toFixed(2)}`;
    point(margin);
    history.replaceState(null, "", withTicks(location));
    for (const link of document.querySelectorAll("a[download]")) link.href = withTicks(link.href);
    recovered();
  }

  function tick(isTicked) {
    const ids = boxes.filter(isTicked).map((box) => box.value);
    retrying(() => update(ids));
  }

  why.addEventListener("change", () => tick((box) => box.checked));
  why.addEventListener("click", ({ target }) => {
    const letter = target.closest("[data-letter]")?.dataset.letter;
    const own = letter && !target.closest("a, label") && part(`.part[data-letter="${letter}"] [name=swap]`);
    if (own && getSelection().isCollapsed) tick((box) => box.checked !== (box === own));
  });
  part("#swap-all").addEventListener("click", () => tick((box) => box.matches("[data-listed]")));
  part("#swap-none").addEventListener("click", () => tick(() => false));
  point(Number(part("#margin").textContent));
  const saved = new URL(location).searchParams.get("swap")?.split("-");
  if (!saved) return;
  tick((box) => saved.includes(box.value));
  for (const details of why.querySelectorAll("details:has(:checked)")) details.open = true;
}
