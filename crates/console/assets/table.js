// A table that sorts, filters and pages. Only one page is ever in the document, however many rows it has.

import { button, fill, h } from "./dom.js";
import { count } from "./format.js";

/**
 * A column has a `title`, a `cell` for each row, and optionally a `kind` and what to `sort` by.
 * `search` gives the text that the filter looks in; `open` is what a click on a row does.
 */
export function table({ title, columns, empty, search, open, sortBy, tools, isExcerpt, pageSize = 25 }) {
  const [head, body, note, pager, total] = [h("tr"), h("tbody"), h("p.empty", "Loading…"), h("footer", { hidden: true }), h("span.muted")];
  const grid = h("div.scroll", { hidden: true }, h("table", h("thead", head), body));
  const filter = search && h("input", { type: "search", placeholder: "Filter", "aria-label": `Filter ${title}`, oninput: () => turnTo(0) });
  let rows = [];
  let whenEmpty = empty;
  let page = 0;
  let sorted = columns.find((column) => sortBy && column.title === sortBy);
  let direction = sorted?.kind === "number" ? -1 : 1;

  function turnTo(number) {
    page = number;
    draw();
  }

  function header(column) {
    const sort = () => {
      direction = column === sorted ? -direction : column.kind === "number" ? -1 : 1;
      sorted = column;
      turnTo(0);
    };
    const order = column === sorted && (direction > 0 ? "ascending" : "descending");
    return h(`th.${column.kind ?? ""}`, { scope: "col", "aria-sort": order }, column.sort ? button(column.title, sort) : column.title);
  }

  function line(row) {
    const onclick = (event) => event.target.closest("a, button") || !getSelection().isCollapsed || open(row);
    const cells = columns.map((column) => h(`td.${column.kind ?? ""}`, column.cell(row)));
    return open ? h("tr.opens", { onclick, tabindex: 0 }, cells) : h("tr", cells);
  }

  function draw() {
    const wanted = filter?.value.trim().toLowerCase();
    const shown = rows.filter((row) => !wanted || search(row).toLowerCase().includes(wanted));
    if (sorted) {
      const key = (row) => sorted.sort(row) ?? -1;
      shown.sort((one, other) => direction * (Number(key(one) > key(other)) - Number(key(one) < key(other))));
    }
    const last = Math.max(0, Math.ceil(shown.length / pageSize) - 1);
    page = Math.min(page, last);
    const [from, to] = [page * pageSize, Math.min((page + 1) * pageSize, shown.length)];
    fill(head, columns.map(header));
    fill(body, shown.slice(from, to).map(line));
    fill(note, rows.length ? "Nothing matches the filter." : whenEmpty);
    fill(total, !isExcerpt && rows.length > 0 && count(rows.length));
    const step = (text, target) =>
      h("button.small", { type: "button", disabled: target < 0 || target > last, onclick: () => turnTo(target) }, text);
    fill(
      pager,
      h("span", `${count(from + 1)}–${count(to)} of ${count(shown.length)}`),
      h("div.row", step("Previous", page - 1), step("Next", page + 1)),
    );
    [grid.hidden, note.hidden, pager.hidden] = [!shown.length, shown.length > 0, last === 0];
  }

  body.onkeydown = (event) => {
    if (event.key === "Enter" && event.target.matches("tr")) event.target.click();
  };
  const top = h("header", h("div.row", h("h2", title), total), h("div.row", tools, filter));
  return {
    element: h("section.card", { "aria-label": title }, top, grid, note, pager),
    set(given, ifEmpty = empty) {
      [rows, whenEmpty] = [given, ifEmpty];
      draw();
    },
  };
}

/** A column of the numbers under `key`. */
export const numbers = (title, key, format = count) => ({
  title,
  kind: "number",
  cell: (row) => format(row[key]),
  sort: (row) => row[key],
});
