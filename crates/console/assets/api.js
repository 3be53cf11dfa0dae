// Calls to the node. The token lives in this tab's session storage, and is never a cookie.

const TOKEN = "stratalog-token";

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (secret) => sessionStorage.setItem(TOKEN, secret);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

/** Resolves with the answer, or throws an error with the broker's `reason`. */
export async function call(name, ask = {}, signal = undefined) {
  const headers = { "content-type": "application/json" };
  if (hasToken()) headers.authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  let response;
  try {
    response = await fetch(`api/${name}`, { method: "POST", headers, body: JSON.stringify(ask), signal });
  } catch (cause) {
    throw signal?.aborted ? cause : new Error("The node does not answer.");
  }
  if (response.ok) return response.json();
  const isOurs = response.headers.get("content-type") === "application/json";
  const failure = isOurs ? await response.json() : { message: `${response.status}: ${(await response.text()).slice(0, 200)}` };
  const doubt = failure.outcome_unknown ? " (it may have taken effect all the same)" : "";
  throw Object.assign(new Error(failure.message + doubt), { reason: failure.reason });
}
