// The list of rows: its columns, order, filters and search.

const PAGE = 100;
const MOST_RESULT_COLUMNS = 8;
const MOST_INPUT_COLUMNS = 3;
const STATUS_ORDER = ["failed", "completed", "stale", "pending"];

const view = { filters: new Map(), words: [], column: null, direction: 1, matches: rows };

function resultColumn(name) {
  const value = (row) => field(row.result, name);
  const number = layout.charts.findIndex((chart) => chart.key === name);
  if (number < 0) return { name, isResult: true, key: (row) => sortKey(value(row)), cell: (row) => briefView(value(row)) };
  const bars = new Map(layout.charts[number].bars.map(([mark, hue], place) => [mark, { hue, place }]));
  const bar = (row) => ((value(row) ?? null) === null ? null : bars.get(row.marks[`chart${number}`]));
  const cell = (row) => (bar(row) ? make(`span.pill.hue${bar(row).hue}`, shorten(valueText(value(row)), 60)) : briefView(value(row)));
  return { name, isResult: true, key: (row) => bar(row)?.place, cell };
}

function idCell(row) {
  const button = make("button.open", shorten(row.id, 120));
  button.dataset.row = encodeURIComponent(row.id);
  return button;
}

const inputColumns = layout.inputs
  .map((name, at) => ({ name, at, key: (row) => sortKey(row.cells[at]), cell: (row) => briefView(row.cells[at]) }))
  .filter(({ at }) => rows.some((row) => row.cells[at] !== row.id));
const resultColumns = layout.keys.slice(0, MOST_RESULT_COLUMNS).map(resultColumn);
const columns = [
  { name: "Row", key: (row) => sortKey(row.id), cell: idCell },
  ...inputColumns.slice(0, MOST_INPUT_COLUMNS),
  { name: "Status", key: (row) => (row.marks.gate ? -1 : STATUS_ORDER.indexOf(row.marks.status)), cell: statusView },
  ...(resultColumns.length ? resultColumns : [{ name: "Result", isResult: true, key: (row) => row.error, cell: () => "" }]),
  { name: "Time", isFigure: true, key: (row) => row.time?.[0], cell: (row) => row.time?.[1] },
  { name: "Cost", isFigure: true, key: (row) => row.cost?.[0], cell: (row) => row.cost?.[1] },
];

function cellView(column, row) {
  const cell = make(column.isFigure ? "td.figure" : "td", column.cell(row));
  if (column.isResult) cell.dataset.name = shorten(column.name, 40); // A narrow window has no columns, so it shows this.
  return cell;
}

function lineView(row) {
  const line = make("tr");
  line.dataset.row = encodeURIComponent(row.id);
  let error = null;
  for (const column of columns) {
    if (!row.error || !column.isResult) line.append(cellView(column, row));
    else if (error) error.colSpan++;
    else error = line.appendChild(make("td.quiet", shorten(row.error, 200)));
  }
  return line;
}

function isMatch(row) {
  for (const [group, { mark }] of view.filters) if (row.marks[group] !== mark) return false;
  if (!view.words.length) return true;
  row.searched ??= [row.id, ...row.cells, valueText(row.result), row.error].join("\n").toLowerCase();
  return view.words.every((word) => row.searched.includes(word));
}

// Rows with no value come last, either way.
function sorted(list) {
  const keyed = list.map((row) => [view.column.key(row) ?? null, row]);
  keyed.sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : view.direction * compareKeys(a, b)));
  return keyed.map(([, row]) => row);
}

function showMore() {
  const body = byId("table").tBodies[0];
  body.append(...view.matches.slice(body.rows.length, body.rows.length + PAGE).map(lineView));
  byId("more").hidden = body.rows.length === view.matches.length;
}

function showRows() {
  const matches = rows.filter(isMatch);
  view.matches = view.column ? sorted(matches) : matches;
  const [found, all] = [matches.length, rows.length].map((number) => number.toLocaleString("en"));
  byId("count").textContent = view.filters.size || view.words.length ? `${found} of ${all}` : all;
  byId("table").tBodies[0].replaceChildren();
  showMore();
}

function toggleFilter({ group, mark, label }) {
  if (view.filters.get(group)?.mark === mark) view.filters.delete(group);
  else view.filters.set(group, { group, mark, label });
  for (const button of document.querySelectorAll("[aria-pressed]")) {
    button.setAttribute("aria-pressed", view.filters.get(button.dataset.group)?.mark === button.dataset.mark);
  }
  const chips = [...view.filters.values()].map((filter) => {
    const chip = make("button.cite", `${filter.label} ×`);
    Object.assign(chip.dataset, filter);
    return Object.assign(chip, { title: "Remove this filter" });
  });
  fill(byId("filters"), chips);
  showRows();
}

function headView(column) {
  const head = make(column.isFigure ? "th.figure" : "th", make("button", shorten(column.name, 40)));
  head.onclick = () => {
    Object.assign(view, { column, direction: view.column === column ? -view.direction : 1 });
    for (const other of head.parentNode.children) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", view.direction > 0 ? "ascending" : "descending");
    showRows();
  };
  return head;
}
