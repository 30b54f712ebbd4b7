// Builds the sections of the page.

const data = JSON.parse(document.getElementById("data").textContent);
const { summary } = data;
const SIDES = ["before", "after"];
const [before, after] = SIDES.map((side) => ({ ...summary[side], ...data[side] }));

const annotations = new Map();
const viewers = [new Viewer("Before", before), new Viewer("After", after, annotations)];

const createSection = (id, title, ...content) =>
  html("section", { id }, html("h2", {}, title), content);
const createParagraph = (...content) => html("p", {}, content);
const getBaseName = (path) => path.replace(/\/+$/, "").split("/").pop();

function createBar(side, value, maximum, text) {
  const fraction = maximum ? value / maximum : 0;
  return html("div", { class: `bar ${side}`, title: `${side}: ${formatCount(value)}` },
              value > 0 && html("i", { style: `--share: ${fraction}` }), html("span", {}, text));
}

function createChange(old, now) {
  if (old === now) return createFaint("same");
  const percent = Math.abs((100 * (now - old)) / old);
  const text = !old ? "new" : percent < 0.1 ? "<0.1%" : `${percent.toFixed(percent < 10 ? 1 : 0)}%`;
  return html("span", { class: now < old ? "good" : "bad" }, now < old ? "▼ " : "▲ ", text);
}

function createMetric(title, key, format) {
  const [old, now] = [before[key], after[key]], maximum = Math.max(old, now);
  return html("div", { class: "figure", id: key }, html("h3", {}, title),
              html("div", { class: "headline" }, html("b", {}, format(now)), createChange(old, now)),
              createBar("before", old, maximum, format(old)),
              createBar("after", now, maximum, format(now)));
}

function createHeading() {
  const title = `${getBaseName(before.file)} → ${getBaseName(after.file)}`;
  document.title = `${title} · netfold`;
  const target = data.target !== "any" && data.target !== after.format && `, target ${data.target}`;
  const key = SIDES.map((side) => html("span", { class: `key ${side}` }, side));
  return html("header", {}, html("h1", {}, title),
              createFaint(`${before.title} to ${after.title}`, target,
                          `, by netfold ${data.version}`), key);
}

function createOverview() {
  const estimate = "Dynamic dimensions count as 1; use --input-shape or --dim for exact values.";
  const notes = [
    summary.verification && createVerdict(summary.verification, summary.verification.summary),
    ...summary.notes,
    (before.estimated || after.estimated) && createFaint(estimate),
  ];
  return [
    html("div", { class: "figures" },
         createMetric("Operators", "operators", formatCount),
         createMetric("File size", "bytes", formatBytes),
         createMetric("Parameters", "parameters", formatAmount),
         createMetric("MACs", "macs", formatAmount),
         createMetric("Peak activations", "peak_activation_bytes", formatBytes)),
    html("div", { class: "notes" }, notes.filter(Boolean).map((note) => createParagraph(note))),
  ];
}

// Formats name the same operator differently: BatchMatMulV2, BATCH_MATMUL; Conv, CONV_2D.
const normalizeOpName = (name) => name.toLowerCase().replaceAll("_", "").replace(/(2d|v\d)$/, "");

function getOperatorRows() {
  const rows = new Map();
  [before, after].forEach((side, i) => {
    for (const [name, number] of Object.entries(side.by_operator)) {
      const key = before.format === after.format ? name : normalizeOpName(name);
      if (!rows.has(key)) rows.set(key, { names: new Set(), counts: [0, 0] });
      rows.get(key).names.add(name);
      rows.get(key).counts[i] += number;
    }
  });
  return [...rows.values()].sort((a, b) => Math.max(...b.counts) - Math.max(...a.counts));
}

function createOperatorSection() {
  const rows = getOperatorRows(), maximum = Math.max(...(rows[0]?.counts ?? [0]));
  const getCells = ({ names, counts }) => [
    createCode([...names].join(", ")),
    ...SIDES.map((side, i) =>
      createBar(side, counts[i], maximum, counts[i] ? formatCount(counts[i]) : "–")),
  ];
  return createSection("by-operator", "By operator",
                       createTable(["Operator", "Before", "After"], rows, getCells));
}

function getAnnotation(id) {
  if (!annotations.has(id)) annotations.set(id, { lines: [] });
  return annotations.get(id);
}

function createNodeLink(id) {
  const { node } = viewers[1].nodeLocations.get(id);
  return createLink(shortenText(node.name, 40) || `${node.op} #${id}`, () => viewers[1].revealNode(id));
}

function explainTranspose({ above, below, shared, made_for }) {
  if (made_for) return ["The target's lowering of ", createCode(made_for), " needs it."];
  if (!above) return ["It is passed through from the source unchanged."];
  return [
    "Above it, ", createCode(above.place), ` ${above.reason}. `,
    "Below it, ", createCode(below.place), ` ${below.reason}.`,
    shared && " Its operand has other users too.",
  ];
}

function createTransposeSection() {
  const left = data.transposes;
  if (!left.length) return createSection("transposes", "Transposes",
                                         createParagraph("No transposes remain."));
  for (const item of left) getAnnotation(item.node).lines.push(() => explainTranspose(item));
  const getCells = (item) => {
    const operand = after.values[viewers[1].nodeLocations.get(item.node).node.in[0]];
    return [createNodeLink(item.node), createCode(operand.type), createCode(item.perm?.join(",")),
            explainTranspose(item)];
  };
  return createSection("transposes", `${formatPlural(left.length, "transpose")} left`,
    createParagraph(data.limited ? "Options disabled some optimizations, which may be the cause." :
      "A transpose remains between two constraints on the axis order. These are the nearest."),
    createTable(["Node", "Operand", "Order", "Why"], left, getCells));
}

function groupByRule(entries) {
  const rows = new Map();
  for (const { name, summary, phase, count } of entries) {
    if (!rows.has(name)) rows.set(name, { name, summary, phases: new Set(), count: 0 });
    rows.get(name).phases.add(phase);
    rows.get(name).count += count;
  }
  return [...rows.values()].sort((a, b) => b.count - a.count);
}

function createRuleSection() {
  const isFormatRule = ({ phase }) => phase === "canonicalize" || phase === "lower";
  const sumCounts = (subset) => subset.reduce((sum, rule) => sum + rule.count, 0);
  const getCells = (rule) =>
    [createCode(rule.name), formatCount(rule.count),
     [rule.summary, createFaint(` · ${[...rule.phases].join(", ")}`)]];
  const createRuleTable = (subset) =>
    createTable(["Rule", "#Times", "What it does, and when"], groupByRule(subset), getCells);
  const optimizations = data.rules.filter((rule) => !isFormatRule(rule)),
        others = data.rules.filter(isFormatRule);
  return createSection("rules", "Rules that fired", optimizations.length ?
                       createRuleTable(optimizations) : createParagraph("None."),
    others.length > 0 && html("details", {},
      html("summary", {}, `${formatPlural(sumCounts(others), "rewrite")} while reading and writing`),
      createRuleTable(others)));
}

const LINKS_PER_ROW = 3;

function createNodeLinks(ids) {
  const more = ids.length - LINKS_PER_ROW;
  return html("div", { class: "links" }, ids.slice(0, LINKS_PER_ROW).map(createNodeLink),
              more > 0 && createFaint(`and ${formatCount(more)} more`));
}

function createPlacementSection() {
  if (!summary.placement) return null;
  const { engines, partitions, fallbacks } = summary.placement;
  for (const group of [...partitions, ...fallbacks]) group.drawn = [];
  for (const [id, number, cause] of data.places) {
    if (!viewers[1].nodeLocations.has(id)) continue;
    const partition = partitions[number], fallback = fallbacks[cause], annotation = getAnnotation(id);
    for (const group of [partition, fallback]) group?.drawn.push(id);
    Object.assign(annotation,
                  { badge: `${partition.engine} ${number}`, isFallback: Boolean(fallback) });
    annotation.lines.push(() => ["Runs on ", createCode(partition.engine), ` in partition ${number}`,
                             fallback ? `: ${fallback.reason}.` : "."]);
  }
  const maximum = Math.max(...engines.map((engine) => engine.nodes));
  const getEngineCells = ({ name, nodes, partitions, streams }) =>
    [createCode(name), createBar("after", nodes, maximum, formatCount(nodes)),
     formatCount(partitions), formatCount(streams)];
  const getPartitionCells = ({ id, engine, nodes, stream, needs, drawn }) =>
    [id, createCode(engine), formatCount(nodes), stream, needs.join(", "),
     createNodeLinks(drawn.slice(0, 1))];
  const getFallbackCells = ({ op, nodes, reason, drawn }) =>
    [createCode(op), formatCount(nodes.length), reason, createNodeLinks(drawn)];
  return html("div", { class: "pair" },
    createSection("partitions", formatPlural(partitions.length, "partition"),
      createTable(["Engine", "Nodes", "#Partitions", "#Streams"], engines, getEngineCells),
      createTable(["#Partition", "Engine", "#Nodes", "#Stream", "Needs", "Starts at"], partitions,
            getPartitionCells)),
    createSection("fallbacks", "Fallbacks", !fallbacks.length ? createParagraph("None.") :
      createTable(["Operator", "#Nodes", "Why", "Where"], fallbacks, getFallbackCells)));
}

const PASSING_VERDICTS = ["same", "close"];
const createVerdict = ({ verdict }, text) =>
  html("span", { class: PASSING_VERDICTS.includes(verdict) ? "good" : "bad" }, text);

function createVerificationSection() {
  const result = summary.verification;
  if (!result) return null;
  const formatError = (number) => (number ? number.toExponential(1) : number === 0 ? "0" : "–");
  const getCells = (output) => [
    createCode(output.name), createCode(output.type),
    ...[output.absolute, output.relative, output.overall,
    output.allowed].map(formatError),
    [createVerdict(output, output.verdict),
     output.constant && createFaint("; does not depend on the inputs")],
  ];
  const headings = ["Output", "Type", "#Largest error", "#Relative", "#Overall", "#Allowed", "Verdict"];
  return createSection("verification", "Verification",
                       createParagraph(createVerdict(result, result.summary)),
                 result.outputs.length > 0 && createTable(headings, result.outputs, getCells));
}

function createGraphSection() {
  const kinds = { port: "input, output", compute: "conv, matmul", movement: "data movement",
                  transpose: "transpose", other: "other" };
  const key = Object.entries(kinds).map(([kind, text]) => html("span", { class: `key ${kind}` }, text));
  return createSection("graphs", ["Graphs", key],
                 html("div", { class: "pair" }, viewers.map((viewer) => viewer.element)));
}

document.body.append(html("main", {}, createHeading(), createOverview(), createGraphSection(),
  html("div", { class: "pair" }, createOperatorSection(), createRuleSection()),
  createTransposeSection(), createPlacementSection(), createVerificationSection()));
for (const viewer of viewers) viewer.startRendering();
