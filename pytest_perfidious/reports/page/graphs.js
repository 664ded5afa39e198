// The graphs. Text enters the page only as text nodes, never as markup.

const SVG_TAGS = new Set(["svg", "rect", "line", "path", "text", "title"]);

function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child != null) node.append(child);
  return node;
}

const numbers = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });
const rough = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3, notation: "compact" });
const share = (fraction) => `${100 * fraction}%`;
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const heading = (title, hint) => make("h2", {}, title, make("span", { class: "faint" }, hint));
const fromTo = (before, now) =>
  (before == null || before === now ? "" : `${numbers.format(before)} → `) + numbers.format(now);

function duration(nanoseconds) {
  const [size, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([n]) => nanoseconds >= n) ?? [1, "ns"];
  return `${rough.format(nanoseconds / size)} ${unit}`;
}

function grid(headers, rows) {
  const line = (tag, cells) =>
    make("tr", {}, cells.map((cell, i) => make(tag, { class: i ? "figure" : tag === "td" ? "name" : "" }, cell)));
  return make("table", {}, line("th", headers), rows.map((row) => line("td", row)));
}

// Multiples of the tolerance lie on an axis that is linear near zero and logarithmic beyond,
// so that one huge regression does not flatten the rest.
const FARTHEST = 100;
const along = (multiple) =>
  0.5 + Math.asinh(Math.max(-FARTHEST, Math.min(FARTHEST, multiple))) / Math.asinh(FARTHEST) / 2;
const band = (height) =>
  make("rect", { class: "band", x: share(along(-1)), width: share(along(1) - along(-1)), height, rx: 3 });

function gauge(figure) {
  if (figure.baseline == null) return null;
  const end = along(figure.multiple);
  const bar = { x: share(Math.min(end, 0.5)), width: share(Math.abs(end - 0.5)), y: 3, height: 8 };
  return make("svg", { class: figure.status, role: "img" },
    make("title", {}, `allowed: ±${numbers.format(figure.allowed)}`),
    band(14),
    make("rect", { class: "bar", ...bar }),
    make("line", { x1: "50%", x2: "50%", y2: 14 }));
}

function overview(figures) {
  const HEIGHT = 64, BINS_IN_BAND = 13, step = (along(1) - along(-1)) / BINS_IN_BAND;
  const bins = new Map();
  for (const { multiple, status } of figures) {
    const bin = Math.round(((along(multiple) - 0.5) / step) * 0.9999);
    if (!bins.has(bin)) bins.set(bin, { count: 0, status });
    bins.get(bin).count += 1;
  }
  const tallest = Math.log1p(largest([...bins.values()].map((bin) => bin.count)));
  const bars = [...bins].map(([bin, { count, status }]) => {
    const height = ((HEIGHT - 16) * Math.log1p(count)) / tallest, middle = 0.5 + bin * step;
    return [
      make("rect", {
        class: `bar ${status}`, x: share(middle - step * 0.42), width: share(step * 0.84),
        y: HEIGHT - height, height, rx: 2,
      }),
      make("text", { x: share(middle), y: HEIGHT - height - 3, "text-anchor": "middle" }, rough.format(count)),
    ];
  });
  const ticks = [-30, -10, -3, -1, 0, 1, 3, 10, 30].map((multiple) =>
    make("text", { x: share(along(multiple)), y: HEIGHT + 15, "text-anchor": "middle" },
      multiple ? `${multiple > 0 ? "+" : "−"}${Math.abs(multiple)}×` : "unchanged"));
  return make("svg", { height: HEIGHT + 18, role: "img" },
    band(HEIGHT), bars.flat(), make("line", { x2: "100%", y1: HEIGHT, y2: HEIGHT }), ticks);
}

function flameGraph(rows, names) {
  const ROW = 22;
  const frames = rows.map(([name, depth, start, own, ownBefore, total, before, calls, callsBefore]) =>
    ({ name: names[name], depth, start, own, ownBefore, total, before, calls, callsBefore }));
  const whole = { depth: 0, start: 0, total: largest(frames.map((f) => f.start + f.total)) };
  const moved = (frame) => (frame.before == null ? 0 : frame.total - frame.before);
  const movedItself = (frame) => (frame.before == null ? 0 : frame.own - frame.ownBefore);
  const most = Math.max(largest(frames.map((f) => Math.abs(moved(f)))), whole.total / 100);
  // Callers are tinted, to lead the eye down to the deep colour where the change is.
  const strength = (frame) =>
    Math.min(0.7, (0.2 * Math.abs(moved(frame)) + 0.5 * Math.abs(movedItself(frame))) / most);
  const graph = make("div", { class: "flame" }), readout = make("p", { class: "readout faint" });

  function describe(frame) {
    readout.textContent = `${frame.name}: ${fromTo(frame.before, frame.total)} instructions, ` +
      `${fromTo(frame.ownBefore, frame.own)} its own; calls ${fromTo(frame.callsBefore, frame.calls)}`;
  }

  function draw(focus) {
    graph.replaceChildren();
    const end = focus.start + focus.total;
    const shown = frames.filter((f) => f.start < end && f.start + f.total > focus.start);
    for (const frame of shown) {
      const left = Math.max(frame.start, focus.start), right = Math.min(frame.start + frame.total, end);
      // A narrow box has room for the function, and not for its module.
      const label = right - left < focus.total / 4 ? frame.name.replace(/^[\w.]+:/, "") : frame.name;
      const box = make("button", {
        class: moved(frame) < 0 ? "improved" : "regressed",
        style: `left:${share((left - focus.start) / focus.total)};top:${frame.depth * ROW}px;` +
          `width:${share((right - left) / focus.total)};--strength:${share(strength(frame))}`,
      }, label);
      box.onmouseenter = box.onfocus = () => describe(frame);
      box.onclick = () => draw(frame === focus ? whole : frame);
      graph.append(box);
    }
    graph.style.height = `${(largest(shown.map((f) => f.depth)) + 1) * ROW}px`;
  }
  draw(whole);
  describe(frames.reduce((a, b) => (strength(b) > strength(a) ? b : a)));
  const colours = frames[0].before == null ? "" : "red grew, green shrank; ";
  return [heading("Instructions by function", `${colours}click to zoom`), graph, readout];
}

function histogram(title, transfers, buckets) {
  const HEIGHT = 44, tallest = largest(transfers.histogram), width = 1 / buckets.length;
  const bars = transfers.histogram.map((calls, i) => {
    const height = calls && Math.max(2, (HEIGHT * calls) / tallest);
    return make("rect", { class: "bar", x: share(i * width), width: share(width * 0.85), y: HEIGHT - height, height },
      make("title", {}, `up to ${buckets[i]}: ${numbers.format(calls)} calls`));
  });
  const ticks = [0, 3, 6, 9, 12].map((i) => make("text", { x: share(i * width), y: HEIGHT + 13 }, `≤${buckets[i]}`));
  const sizes = `${[...new Set([transfers.smallest, transfers.largest])].map(numbers.format).join(" to ")} bytes`;
  return make("figure", {},
    make("figcaption", {}, title, make("br"), `${sizes}, slowest ${duration(transfers.slowest_nanoseconds)}`),
    make("svg", { height: HEIGHT + 16, role: "img" }, bars, make("line", { x2: "100%", y1: HEIGHT, y2: HEIGHT }), ticks));
}

function inputOutput(files, buckets) {
  const MOST_FILES = 50, MOST_HISTOGRAMS = 12, KINDS = ["read", "write", "other", "errors"];
  const sum = (file, figure) => KINDS.reduce((total, kind) => total + file[kind][figure], 0);
  const busiest = files.sort((a, b) => sum(b, "calls") - sum(a, "calls")).slice(0, MOST_FILES);
  const cell = (file, kind, figure) => fromTo(file.before?.[kind][figure], file[kind][figure]);
  const table = grid(
    ["File", "File system", "Reads", "Bytes read", "Writes", "Bytes written", "Other", "Errors", "Time"],
    busiest.map((file) => [
      file.name, file.filesystem, cell(file, "read", "calls"), cell(file, "read", "bytes"),
      cell(file, "write", "calls"), cell(file, "write", "bytes"), cell(file, "other", "calls"),
      cell(file, "errors", "calls"), sum(file, "nanoseconds") ? duration(sum(file, "nanoseconds")) : "",
    ]));
  const histograms = busiest
    .flatMap((file) => [[`Reads of ${file.name}`, file.read], [`Writes to ${file.name}`, file.write]])
    .filter(([, transfers]) => largest(transfers.histogram))
    .slice(0, MOST_HISTOGRAMS)
    .map(([title, transfers]) => histogram(title, transfers, buckets));
  const hint = files.length > MOST_FILES ? `the busiest ${MOST_FILES} of ${numbers.format(files.length)}` : "";
  return [heading("I/O by file", hint), table, make("div", { class: "histograms" }, histograms)];
}

function seriesPlot(name, series, length) {
  // A running total is drawn as a rate, because its samples are not evenly spaced.
  let previous = 0;
  const spans = series.samples.map(([time, value]) => {
    const from = previous;
    previous = time;
    return { from, time, level: series.absolute ? value : (value * 1e6) / Math.max(time - from, 1) };
  });
  const top = largest(spans.map((span) => span.level)), bottom = -largest(spans.map((span) => -span.level));
  const point = (time, level) => `${(1000 * time) / length},${100 - (100 * (level - bottom)) / (top - bottom || 1)}`;
  const sloped = series.absolute && series.interpolation === "linear";
  const points = spans.map(({ from, time, level }, i) =>
    (sloped && i ? "" : `L${point(from, level)}`) + `L${point(time, level)}`);
  const units = [series.units, series.absolute ? "" : "per ms"].filter(Boolean).join(" ");
  return make("figure", {},
    make("figcaption", {}, `${name}${series.modelled ? " (modelled)" : ""}: up to ${rough.format(top)} ${units}`),
    make("svg", { height: 56, viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img" },
      make("path", { class: "area", d: `M${point(0, 0)}${points.join("")}L${point(previous, 0)}Z` })));
}

function entityLanes(entities, length) {
  const ROW = 19, MOST_LANES = 12, MOST_ENTITIES = 2000, ends = [];
  const longest = entities.sort((a, b) => b.end - b.start - (a.end - a.start)).slice(0, MOST_ENTITIES);
  const boxes = longest.sort((a, b) => a.start - b.start || b.end - a.end).map(({ label, start, end }) => {
    let lane = ends.findIndex((time) => time <= start);
    if (lane < 0) lane = Math.min(ends.length, MOST_LANES - 1);
    ends[lane] = Math.max(end, ends[lane] ?? 0);
    const width = share(Math.max((end - start) / length, 0.001));
    // An inner svg clips the label to its box.
    return make("svg", { x: share(start / length), y: lane * ROW, width, height: ROW - 2, style: "overflow:hidden" },
      make("title", {}, `${label}: ${duration(end - start)}`),
      make("rect", { class: "entity", width: "100%", height: "100%", rx: 3 }),
      make("text", { x: 4, y: 12 }, label));
  });
  return make("svg", { height: ends.length * ROW, role: "img" }, boxes);
}

function timelinePlot(timeline) {
  const length = Math.max(timeline.end - timeline.start, 1);
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((at) =>
    make("text", { x: share(at), y: 12, "text-anchor": at === 1 ? "end" : at ? "middle" : "start" },
      at ? duration(at * length) : "0"));
  return [
    heading("Timeline", timeline.period ? `sampled every ${duration(timeline.period)}, in a pass of its own` : ""),
    make("div", { class: "timeline" },
      Object.entries(timeline.series).map(([name, series]) => seriesPlot(name, series, length)),
      entityLanes(timeline.entities, length),
      make("svg", { height: 16 }, ticks)),
    ...Object.entries(timeline.failures).map(([name, why]) =>
      make("pre", { class: "message unsteady" }, `${name} was not sampled: ${why}`)),
  ];
}
