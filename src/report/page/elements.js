// DOM helpers. Strings always become text nodes, so no name from a model is parsed as markup.

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fillElement(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const createCode = (text) => html("code", {}, text);
const createFaint = (...text) => html("span", { class: "faint" }, text);
const createLink = (text, click) => html("button", { class: "link", click }, text);

const INITIAL_ROW_COUNT = 14;

// A heading that starts with "#" marks a numeric column. `getCells` returns the cells of an item.
function createTable(headings, items, getCells) {
  const getCellClass = (column) => ({ class: headings[column].startsWith("#") ? "number" : "" });
  const createRows = (subset) =>
    subset.map((item) => html("tr", {},
                              getCells(item).map((cell, i) => html("td", getCellClass(i), cell))));
  const shown = items.length > INITIAL_ROW_COUNT + 3 ? INITIAL_ROW_COUNT : items.length;
  const head = html("tr", {},
                    headings.map((text, i) => html("th", getCellClass(i), text.replace("#", ""))));
  const body = html("tbody", {}, createRows(items.slice(0, shown)));
  const more = createLink(`Show all ${formatCount(items.length)}`, () => {
    fillElement(body, {}, createRows(items.slice(shown)));
    more.remove();
  });
  return [html("table", {}, html("thead", {}, head), body), shown < items.length && more];
}

const formatCount = (number) => number.toLocaleString("en-US");
const formatPlural = (number, noun) => `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;

function formatScaled(number, units) {
  let unit = 0;
  for (; number >= 999.5 && unit + 1 < units.length; unit++) number /= 1000;
  return `${Number(number.toPrecision(3))} ${units[unit]}`.trim();
}

const formatBytes = (number) => formatScaled(number, ["B", "kB", "MB", "GB", "TB"]);
const formatAmount = (number) => formatScaled(number, ["", "k", "M", "G", "T", "P"]);
const shortenText = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);
