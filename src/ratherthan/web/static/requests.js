// Asking the server, and telling the user when it refuses.

const problem = document.querySelector("#problem");
problem.addEventListener("click", () => say(""));
addEventListener("keydown", (event) => event.key === "Escape" && say(""));

export function say(message) {
  problem.textContent = message;
}

// Whatever a handler throws ends here.
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name !== "AbortError") say(event.reason.message);
});

// The page may outlive its server, and the next one may have other concepts under the same ids.
const { fingerprint } = document.querySelector("main").dataset;

export async function request(address, options) {
  const headers = { ...options?.headers, "Concepts-Fingerprint": fingerprint };
  const response = await fetch(address, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const text = await response.text();
  if (response.headers.get("content-type") === "application/json") throw new Error(JSON.parse(text).detail);
  throw new Error(parse(text).querySelector("#detail")?.textContent ?? text);
}

export const json = async (address, options) => (await request(address, options)).json();
export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

export function withConcepts(path, query, ids) {
  const parameters = new URLSearchParams(query);
  for (const id of ids) parameters.append("concept", id);
  return `${path}?${parameters}`;
}
