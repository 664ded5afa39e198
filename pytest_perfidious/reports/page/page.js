// The table of tests: filtering, sorting, and opening a row.

const PAGE = 200;

function readFigure([event, status, value, baseline, allowed, valueText, baselineText, changeText]) {
  const moved = baseline == null ? 0 : value - baseline;
  return {
    event, status, value, baseline, allowed, valueText, baselineText, changeText,
    change: moved && moved / Math.abs(baseline),
    multiple: moved && moved / allowed,
  };
}

function readTest([key, status, rows, more], rank) {
  const figures = rows.map(readFigure);
  const candidates = figures.filter((figure) => figure.status === status);
  const [worst] = (candidates.length ? candidates : [...figures])
    .sort((a, b) => Math.abs(b.multiple) - Math.abs(a.multiple));
  return { key, lowered: key.toLowerCase(), status, figures, worst, more, rank };
}

const pill = (status) => make("span", { class: `pill ${status}` }, status.replace("-", " "));

function details(test, data) {
  const more = JSON.parse(test.more || "{}");
  const allowed = (figure) => (figure.status === "new" ? "" : `±${numbers.format(figure.allowed)}`);
  const counts = [
    ...test.figures.map((figure) => [
      data.events[figure.event], figure.baselineText, figure.valueText, figure.changeText,
      allowed(figure), pill(figure.status),
    ]),
    ...(more.ratios ?? []).map(([name, value]) => [name, "", value, "", "", ""]),
  ];
  return [
    more.failure && make("pre", { class: "message regressed" }, more.failure),
    (more.remarks ?? []).map((remark) => make("pre", { class: "message unsteady" }, remark)),
    more.flame?.length && flameGraph(more.flame, data.functions),
    more.io && inputOutput(more.io, data.buckets),
    more.timeline && timelinePlot(more.timeline),
    // A failure of the only event has said all this already.
    counts.length > (more.failure ? 1 : 0) &&
      [heading("Counts"), grid(["Event", "Baseline", "Count", "Change", "Allowed", "Status"], counts)],
  ].flat().filter(Boolean);
}

function detailsOrFault(test, data) {
  try {
    return details(test, data);
  } catch (error) {
    return make("pre", { class: "message regressed" }, `This test's details are damaged: ${error}`);
  }
}

function testRow({ test, figure, status }, data) {
  const split = test.key.includes("::") ? test.key.indexOf("::") + 2 : 0;
  const opener = make("button", { "aria-expanded": false },
    make("span", { class: "faint" }, test.key.slice(0, split)), test.key.slice(split));
  const row = make("tr", { class: "row" },
    make("td", { class: "name" }, opener),
    make("td", { class: "faint" }, figure && data.events[figure.event]),
    make("td", { class: "figure" }, figure?.baselineText),
    make("td", { class: "figure" }, figure?.valueText),
    make("td", { class: `figure change ${figure?.status}` }, figure?.changeText),
    make("td", { class: "gauge" }, figure && gauge(figure)),
    make("td", {}, pill(status)));
  row.onclick = () => {
    const wasOpen = opener.getAttribute("aria-expanded") === "true";
    if (wasOpen) row.nextSibling.remove();
    else row.after(make("tr", { class: "opened" }, make("td", { colspan: 7 }, detailsOrFault(test, data))));
    opener.setAttribute("aria-expanded", !wasOpen);
  };
  return row;
}

function mount(section) {
  const find = (selector) => section.querySelector(selector);
  const data = JSON.parse(find("script").textContent);
  const tests = data.tests.map(readTest);
  const search = find("input"), events = find("select"), body = find("tbody"), more = find(".more");
  const statuses = new Set();
  let rows = [], shown = 0, column = "rank", direction = 1;

  function showMore() {
    for (const row of rows.slice(shown, shown + PAGE)) body.append(testRow(row, data));
    shown = Math.min(shown + PAGE, rows.length);
    more.hidden = shown === rows.length;
    find("[role=status]").textContent = `${numbers.format(shown)} of ${numbers.format(rows.length)} tests shown`;
  }

  function refresh() {
    const words = search.value.toLowerCase().split(/\s+/);
    const ofEvent = tests.flatMap((test) => {
      if (!events.value) return { test, figure: test.worst, status: test.status };
      const figure = test.figures.find((f) => f.event === Number(events.value));
      return figure ? { test, figure, status: figure.status } : [];
    });
    const cell = ({ test, figure }) => test[column] ?? figure?.[column] ?? -Infinity;
    rows = ofEvent
      .filter((row) => !statuses.size || statuses.has(row.status))
      .filter((row) => words.every((word) => row.test.lowered.includes(word)))
      .sort((a, b) => direction * ((cell(a) > cell(b)) - (cell(a) < cell(b))));
    body.replaceChildren();
    shown = 0;
    showMore();

    const compared = ofEvent.map((row) => row.figure).filter((figure) => figure?.baseline != null);
    find(".overview").hidden = !compared.length;
    find(".overview").replaceChildren(find("figcaption"), overview(compared));
  }

  data.events.forEach((name, value) => events.append(make("option", { value }, name)));
  events.hidden = data.events.length < 2;
  search.oninput = events.onchange = refresh;
  more.onclick = showMore;
  for (const button of section.querySelectorAll("[data-status]")) {
    button.onclick = () => {
      if (!statuses.delete(button.dataset.status)) statuses.add(button.dataset.status);
      button.setAttribute("aria-pressed", statuses.has(button.dataset.status));
      refresh();
    };
  }
  for (const button of section.querySelectorAll("[data-sort]")) {
    button.onclick = () => {
      const usual = ["key", "event", "rank"].includes(button.dataset.sort) ? 1 : -1;
      direction = find("th[aria-sort]") === button.parentNode ? -direction : usual;
      column = button.dataset.sort;
      find("th[aria-sort]")?.removeAttribute("aria-sort");
      button.parentNode.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      refresh();
    };
  }
  refresh();
  if (tests[0]?.status === "regressed") body.firstChild.click();
}

document.querySelectorAll(".report").forEach(mount);
