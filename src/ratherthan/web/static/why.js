// The explanation's page: heatmaps on both images, swaps, and edits of the photo.

import { json, parse, request, withConcepts } from "./requests.js";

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

// Returns a function that fetches the edited photo for some parts, and gives a function that shows it.
function startEdits(why, signal) {
  const peek = why.querySelector("#peek");
  const figure = () => why.querySelector(".three > :last-child");
  for (const name of ["scroll", "pointerdown"]) addEventListener(name, () => (peek.hidden = true), { signal });

  return async (ids) => {
    const response = await request(withConcepts(why.dataset.edited, why.dataset.question, ids), { signal });
    const drawn = parse(await response.text()).querySelector("figure");
    return () => {
      figure().replaceWith(drawn);
      // When the photo has scrolled away, a small copy stands in the corner.
      const frame = drawn.querySelector(".frame");
      peek.hidden = frame.getBoundingClientRect().top > -40;
      peek.replaceChildren(frame.cloneNode(true));
    };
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
    if (id && !requested.has(id)) timer = setTimeout(() => requested.add(id) && load([id]), DWELL_MS);
  }

  for (const name of ["pointerover", "focusin"]) {
    why.addEventListener(name, (event) => show(event.target.closest("[data-concept]")));
  }
  // A finger leaves as soon as it lifts, and its choice should stay.
  why.addEventListener("pointerleave", (event) => event.pointerType === "touch" || show(null));
  why.addEventListener("focusout", () => show(null));

  addEventListener("scrollend", draw, { signal });

  if (cards.length) await load(requested);
  for (const card of cards) {
    const picture = card.querySelector(".heatmap img");
    picture.src = heatmaps.get(card.dataset.concept)[card.matches(".lacks") ? "near_miss" : "query"];
    picture.hidden = false;
  }
}

function startSwaps(why, ask, redraw) {
  const boxes = [...why.querySelectorAll("[name=swap]")];
  const part = (selector) => why.querySelector(selector);
  let latest = 0;

  function point(margin) {
    const place = 50 + (40 * margin) / (Number(why.dataset.margin) || 1);
    part(".gauge").style.setProperty("--at", `${Math.max(0, Math.min(100, place))}%`);
  }

  async function update() {
    const ids = boxes.filter((box) => box.checked).map((box) => box.value);
    const address = new URL(location);
    if (boxes.some((box) => box.checked !== box.defaultChecked)) address.searchParams.set("swap", ids.join("-"));
    else address.searchParams.delete("swap");
    history.replaceState(null, "", address);

    const turn = ++latest;
    const [{ margin, prediction }, show] = await Promise.all([ask("swap", ids), redraw?.(ids)]);
    if (turn !== latest) return;
    show?.();
    part("#swapped").textContent = ids.length || "Nothing";
    part("#says").textContent = prediction;
    part("#says").className = prediction === why.dataset.fact ? "contains" : "lacks";
    part("#margin").textContent = `${margin < 0 ? "" : "+"}${margin.toFixed(2)}`;
    point(margin);
  }

  function tick(isTicked) {
    for (const box of boxes) box.checked = isTicked(box);
    update();
  }

  why.addEventListener("change", update);
  part("#swap-all").addEventListener("click", () => tick((box) => box.matches("[data-listed]")));
  part("#swap-none").addEventListener("click", () => tick(() => false));
  point(Number(part("#margin").textContent));
  const saved = new URL(location).searchParams.get("swap")?.split("-");
  if (saved) tick((box) => saved.includes(box.value));
}
