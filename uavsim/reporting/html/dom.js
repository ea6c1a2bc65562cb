// Element construction and number formats.

const ROWS_PER_PAGE = 100;

/** The elements that have an id, by that id in camel case. */
const view = Object.fromEntries(
  [...document.querySelectorAll("[id]")].map((element) => [element.id.replace(/-(\w)/g, (_, letter) => letter.toUpperCase()), element]),
);

/** Return a new element. A string among `children` becomes text, never markup. */
function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Return a link to the URL fragment of `parameters`, which navigation.js applies. */
const createLink = (parameters, ...children) => createElement("a", { href: `#${new URLSearchParams(parameters)}` }, ...children);

/** Return a table row. Each cell is a node, a string, or an array of those. */
const createRow = (...cells) => createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, ...[cell].flat())));

/** Fill `tableBody` with the rows of the first ROWS_PER_PAGE `items`, and a button that appends the next ones. */
function renderPagedRows(tableBody, items, createItemRow) {
  function appendPage(start) {
    const stop = start + ROWS_PER_PAGE;
    tableBody.append(...items.slice(start, stop).map(createItemRow));
    if (stop >= items.length) return;
    const button = createElement("button", { type: "button" }, `Show more (${formatNumber(items.length - stop)} left)`);
    const row = tableBody.appendChild(createElement("tr", {}, createElement("td", { colSpan: 9 }, button)));
    button.addEventListener("click", () => (row.remove(), appendPage(stop)));
  }
  tableBody.replaceChildren();
  appendPage(0);
}

const [DECIMAL_FORMAT, SIGNIFICANT_FORMAT] = [{ maximumFractionDigits: 3 }, { maximumSignificantDigits: 4 }].map(
  (options) => new Intl.NumberFormat("en", options),
);
const formatNumber = (value) => DECIMAL_FORMAT.format(value);
const formatTime = (time_s) => `${formatNumber(time_s)}\u00a0s`;
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function formatDuration(duration_s) {
  const [scale, unit] = duration_s >= 1 || !duration_s ? [1, "s"] : duration_s >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${SIGNIFICANT_FORMAT.format(scale * duration_s)}\u00a0${unit}`;
}
