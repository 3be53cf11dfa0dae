// The frame around the pages: signing in, the address, and keeping a page fresh.
//
// A page is a function from a visit and the names in its address to the elements that it shows.

import { call, forgetToken, hasToken, setToken } from "./api.js";
import { button, choices, field, fill, h, heading, href, icon, notice } from "./dom.js";
import { sentence } from "./format.js";
import { deadLetters } from "./pages/dead-letters.js";
import { exchanges } from "./pages/exchanges.js";
import { groups } from "./pages/groups.js";
import { overview } from "./pages/overview.js";
import { timers } from "./pages/timers.js";
import { topics } from "./pages/topics.js";
import { transactions } from "./pages/transactions.js";

const SECTIONS = new Map([
  ["overview", ["Overview", overview]],
  ["topics", ["Topics", topics]],
  ["groups", ["Groups", groups]],
  ["dead-letters", ["Dead letters", deadLetters]],
  ["timers", ["Timers", timers]],
  ["transactions", ["Transactions", transactions]],
  ["exchanges", ["Exchanges", exchanges]],
]);
const REFRESH_MS = 2000;
const THEME = "stratalog-theme";

const [main, nav, footer] = ["main", "nav", "aside footer"].map((selector) => document.querySelector(selector));
let caller;
let visit;

/** One stay on a page. What it has started ends when the page is left. */
class Visit {
  #leaving = new AbortController();
  #wake = () => {};
  #isOutdated = false;
  trouble = h("div.stack");
  body = h("div.stack");

  get isOver() {
    return this.#leaving.signal.aborted;
  }

  leave() {
    this.#leaving.abort();
  }

  call(name, ask) {
    return call(name, ask, this.#leaving.signal);
  }

  /** Runs `work`, and shows its failure above the page. Resolves with whether it succeeded. */
  async attempt(work) {
    try {
      await work();
      fill(this.trouble);
      this.body.hidden = false;
      return true;
    } catch (error) {
      if (!this.isOver) this.#report(error);
      return false;
    }
  }

  #report(error) {
    if (error.reason === "unauthenticated") return signIn(error);
    const isDenied = error.reason === "permission_denied";
    const isMissing = /^(topic|group|exchange)_not_found$/.test(error.reason);
    const isPassing = [undefined, "unavailable", "not_leader"].includes(error.reason);
    const otherwise = isPassing ? "This page could not be brought up to date" : "The broker refused this";
    const title = isDenied ? "Your token does not allow this" : isMissing ? "Not found" : otherwise;
    fill(this.trouble, notice("bad", title, [sentence(error.message)]));
    this.body.hidden = isDenied || isMissing;
  }

  /** Runs `work` now, and again and again while the tab can be seen. A slow answer is asked for less often. */
  async poll(work) {
    while (!this.isOver) {
      const began = performance.now();
      this.#isOutdated = false;
      await this.attempt(work);
      const pause = Math.min(Math.max(REFRESH_MS, 4 * (performance.now() - began)), 5 * REFRESH_MS);
      if (!this.#isOutdated) await this.pause(pause);
    }
  }

  /** Resolves after a while, but not while the tab is hidden. */
  pause(ms) {
    return new Promise((resolve) => {
      this.#wake = resolve;
      setTimeout(() => requestAnimationFrame(resolve), ms);
    });
  }

  refresh() {
    this.#isOutdated = true;
    this.#wake();
  }
}

function leave() {
  visit?.leave();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  visit = new Visit();
}

function addressed() {
  try {
    return location.hash.slice(2).split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return ["unknown"];
  }
}

function showPage() {
  if (!caller) return;
  leave();
  const [section = "overview", ...names] = addressed();
  const entry = ([name, [title]]) => h("a", { href: href(name), "aria-current": name === section && "page" }, icon(name), title);
  fill(nav, [...SECTIONS].map(entry));
  const page = SECTIONS.get(section)?.[1] ?? (() => [heading({ title: "There is no such page" })]);
  const [top, ...rest] = page(visit, ...names);
  visit.body.append(...rest);
  main.replaceChildren(h("div.stack", top, visit.trouble, visit.body));
  scrollTo(0, 0);
}

function showFooter() {
  const themes = [
    ["auto", "Auto"],
    ["light", "Light"],
    ["dark", "Dark"],
  ];
  const choose = (theme) => {
    localStorage.setItem(THEME, theme);
    document.documentElement.dataset.theme = theme;
  };
  const theme = localStorage.getItem(THEME) ?? "auto";
  document.documentElement.dataset.theme = theme;
  const token = caller?.token;
  const grants = token?.grants.map((grant) => `${grant.right} on ${grant.prefix}`).join("\n");
  const signOut = () => {
    forgetToken();
    signIn();
  };
  const who = token ? [h("span", { title: grants }, "Signed in as ", h("strong", token.name)), button("Sign out", signOut, "small")] : [];
  footer.replaceChildren(...who, choices(themes, theme, choose), h("span", caller && `Version ${caller.version}`));
}

function signIn(refusal) {
  const why = refusal && hasToken() && notice("bad", sentence(refusal.message));
  forgetToken();
  caller = undefined;
  leave();
  fill(nav);
  showFooter();
  const secret = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "slt_…", pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(secret.value.trim());
    start();
  };
  const about = "This cluster needs a token. You will see and do what its grants allow. It is kept in this tab only.";
  const form = [heading({ title: "Sign in", about }), why, field("Token", secret), h("button.primary", "Sign in")];
  main.replaceChildren(h("form.card.stack.sign-in", { onsubmit }, form));
  secret.focus();
}

async function start() {
  try {
    caller = await call("caller");
    showFooter();
    showPage();
  } catch (error) {
    if (error.reason === "unauthenticated") return signIn(error);
    main.replaceChildren(notice("warn", "Waiting for the node", [sentence(error.message)]));
    setTimeout(start, REFRESH_MS);
  }
}

addEventListener("hashchange", showPage);
showFooter();
start();
