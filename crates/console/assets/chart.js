// Charts of one value over time. They are drawn in a unit square that the page stretches.

import { choices, fill, h, muted } from "./dom.js";
import { clock } from "./format.js";

const SPANS = [
  [300_000, "5 min"],
  [900_000, "15 min"],
  [3_600_000, "1 hour"],
];
let spanMs = 900_000;

/** Chooses how far back every chart looks. */
export function spanChoices(visit) {
  return choices(SPANS, spanMs, (chosen) => {
    spanMs = chosen;
    visit.refresh();
  });
}

/** A round number at or above `value`, whose half is round too. Sizes are round in powers of 1024. */
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(Math.max(value, 1)) / Math.log(base));
  const steps = [2, 4, 6, 8, 10, 16, 20, 30, 40, 60, 80, 100, 160, 200, 300, 400, 600, 800, base];
  return unit * steps.find((step) => step * unit >= value);
}

function shape(points) {
  const line = `M${points.map(([x, y]) => `${x.toFixed(4)} ${(1 - y).toFixed(4)}`).join("L")}`;
  return [h("path.area", { d: `${line}V1H${points[0][0]}z` }), h("path.line", { d: line })];
}

const canvas = (kind, ...shapes) => h(`svg.${kind}`, { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" }, shapes);

export function sparkline(values, tone) {
  if (values.length < 2) return canvas("spark", h("path.rule", { d: "M0 1H1" }));
  const top = Math.max(...values);
  return canvas(`spark.${tone}`, shape(values.map((value, at) => [at / (values.length - 1), value / top])));
}

export function chart({ title, format, tone, base = 1000 }) {
  const [reading, plot, values, times] = [h("span.reading"), h("div.plot"), h("div.axis.upright"), h("div.axis")];
  let samples = [];
  let pointer;

  function draw() {
    const rules = h("path.rule", { d: "M0 0H1M0 .5H1M0 1H1" });
    if (samples.length < 2) {
      fill(plot, canvas("", rules), h("p", "Collecting samples…"));
      return;
    }
    const [first, last] = [samples[0][0], samples.at(-1)[0]];
    const top = ceiling(Math.max(...samples.map(([, value]) => value)), base);
    const points = samples.map(([time, value]) => [(time - first) / (last - first), value / top]);
    const distances = points.map(([x]) => Math.abs(x - (pointer ?? 1)));
    const nearest = distances.indexOf(Math.min(...distances));
    const cursor = pointer !== undefined && h("path.cursor", { d: `M${points[nearest][0]} 0V1` });
    fill(plot, canvas("", rules, shape(points), cursor));
    fill(reading, cursor && muted(`${clock(samples[nearest][0])} · `), h("strong", format(samples[nearest][1])));
    fill(
      values,
      [top, top / 2, 0].map((value) => h("span", format(value))),
    );
    fill(
      times,
      [first, (first + last) / 2, last].map((time) => h("span", clock(time))),
    );
  }

  plot.onpointermove = (event) => {
    const box = plot.getBoundingClientRect();
    pointer = (event.clientX - box.left) / box.width;
    draw();
  };
  plot.onpointerleave = () => {
    pointer = undefined;
    draw();
  };
  draw();
  return {
    element: h(`section.card.chart.${tone}`, h("header", h("h2", title), reading), h("div.frame", values, plot, times)),
    set(allTimes, allValues) {
      const since = allTimes.at(-1) - spanMs;
      samples = allTimes.map((time, at) => [time, allValues[at]]).filter(([time, value]) => time >= since && value !== null);
      draw();
    },
  };
}
