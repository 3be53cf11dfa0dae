// Dialogs, and the short messages that say what came of them.

import { button, fill, h, notice } from "./dom.js";
import { sentence } from "./format.js";

const TOAST_MS = 6000;

export function toast(text) {
  const element = h("p", text);
  document.getElementById("toasts").replaceChildren(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

function open(kind, content) {
  const dialog = h(`dialog.${kind}`, { onclose: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function show(title, ...content) {
  const close = h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Close");
  const dialog = open("broad", h("div.stack", h("h2", title), content, h("footer.row", close)));
}

/** A form. `act` gets its fields' values, and resolves with what to tell; if it throws, the form stays open. */
export function ask({ title, about, fields, verb, act }) {
  const [trouble, submit] = [h("div.stack"), h("button.primary", verb)];
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      const named = [...form.elements].filter((control) => control.name);
      toast(await act(Object.fromEntries(named.map((control) => [control.name, control.value]))));
      dialog.close();
    } catch (error) {
      if (dialog.open) fill(trouble, notice("bad", sentence(error.message)));
      else toast(`${verb} failed: ${error.message}`);
    }
    submit.disabled = false;
  };
  const buttons = h(
    "footer.row",
    button("Cancel", () => dialog.close()),
    submit,
  );
  const form = h(
    "form.stack",
    { onsubmit, autocomplete: "off", spellcheck: "false" },
    h("h2", title),
    about && h("p.muted", about),
    fields,
    trouble,
    buttons,
  );
  const dialog = open("", form);
}
