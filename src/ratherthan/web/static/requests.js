// Asking the server, and telling the user when it refuses.

const problem = document.querySelector("#problem");
problem.addEventListener("click", () => say(""));
addEventListener("keydown", (event) => event.key === "Escape" && say(""));

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
let retries = [];

// `links` are pairs of a text and an address.
export function say(message, links = []) {
  retries = [];
  const shown = links.map(([textContent, href]) => element("a", { textContent, href }));
  problem.replaceChildren(...(message ? [element("span", { textContent: message }), ...shown] : []));
}

// Does some work. If the server was out of reach, the message offers to do all that failed again.
export async function retrying(work) {
  try {
    await work();
  } catch (error) {
    if (error.name === "AbortError") return;
    const waiting = error.mayPass ? [...retries, work] : retries;
    say(error.message);
    retries = waiting;
    if (waiting.length) problem.append(element("button", { textContent: "Try again", onclick: () => setTimeout(() => waiting.forEach(retrying)) }));
  }
}

// Something has worked again, so what is said no longer holds, and what is still missing can be fetched.
export function recovered() {
  const waiting = retries.filter((work) => work.isLoading);
  say("");
  waiting.forEach(retrying);
}

export const loading = (work) => retrying(Object.assign(work, { isLoading: true }));

// Whatever else a handler throws ends here.
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name !== "AbortError") say(event.reason.message);
});

// The page may outlive its server, and the next one may have other concepts under the same ids.
const { fingerprint, of } = document.querySelector("main").dataset;

// In a multi-label gallery, every address stays with the page's label.
export function withLabel(address) {
  const url = new URL(address, location);
  if (of && !url.searchParams.has("of")) url.searchParams.set("of", of);
  return url.pathname + url.search + url.hash;
}

export async function request(address, options) {
  const headers = { ...options?.headers, "Concepts-Fingerprint": fingerprint, "Explorer-Page": "1" };
  const failure = (message, mayPass) => Object.assign(new Error(message), { mayPass });
  const response = await fetch(withLabel(address), { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : failure("The server does not answer. Is it still running?", true);
  });
  if (response.ok) return response;
  if (response.status === 401) throw failure("The server needs its token again. Reload the page.");
  const text = await response.text();
  const isJson = response.headers.get("content-type") === "application/json";
  const detail = isJson ? JSON.parse(text).detail : parse(text).querySelector("#detail")?.textContent;
  throw failure(detail ?? `The server could not answer (${response.status}).`, response.status >= 500);
}

export const json = async (address, options) => (await request(address, options)).json();
export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

export function withConcepts(path, query, ids) {
  const parameters = new URLSearchParams(query);
  for (const id of ids) parameters.append("concept", id);
  return `${path}?${parameters}`;
}
