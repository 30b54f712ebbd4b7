// A scrollable view of one model's graphs. Only the visible rows are in the document; a minimap
// shows the whole graph.

const OVERSCAN_ROWS = 4, ZOOM_STEP = 1.3, MIN_ZOOM = 0.15, MAX_ZOOM = 2, MAP_WIDTH = 46;

function listGraphs(graphs, owner) {
  return graphs.flatMap((graph, i) => {
    const name = graph.name || (graphs.length > 1 ? `graph ${i + 1}` : "body");
    graph.title = owner ? `${owner.op} ${shortenText(owner.name, 24)}: ${name}` : i ? name :
      "main graph";
    return [graph, ...graph.nodes.flatMap((node) =>
      (node.bodies ? listGraphs(node.bodies, node) : []))];
  });
}

function getEdgePath(upper, lower) {
  const getPortX = (item, other) => {
    const reach = Math.max(item.width / 2 - 10, 0);
    return item.x + Math.max(-reach, Math.min(reach, (other.x - item.x) / 4));
  };
  const x0 = getPortX(upper, lower), x1 = getPortX(lower, upper);
  const y0 = upper.y + BOX_HEIGHT, y1 = lower.y, middle = (y0 + y1) / 2;
  const through = lower.kind ? "" : `v${BOX_HEIGHT}`;
  return `M${x0},${y0}C${x0},${middle} ${x1},${middle} ${x1},${y1}${through}`;
}

class Viewer {
  // `annotations` maps a node id to its `badge`, `isFallback`, and `lines` (functions that make text).
  constructor(title, side, annotations = new Map()) {
    Object.assign(this, { values: side.values, annotations, zoom: 1, matches: new Set() });
    this.graphs = listGraphs(side.graphs);
    this.nodeLocations = new Map(
      this.graphs.flatMap((graph) => graph.nodes.map((node) => [node.id, { graph, node }])));
    this.image = svg("svg");
    this.sheet = html("div", { class: "sheet" }, this.image);
    const pan = (event) =>
      event.buttons === 1 && event.pointerType === "mouse" && event.target !== this.view &&
      this.view.scrollBy(-event.movementX, -event.movementY);
    this.view = html("div",
      { class: "view", tabindex: 0, pointermove: pan, scroll: () => this.drawView() },
                     this.sheet);
    this.map = html("canvas", { width: MAP_WIDTH });
    this.window = html("div", { class: "window" });
    this.details = html("div", { class: "details" });
    const drag = (event) => event.buttons === 1 && this.scrollByMap(event);
    const strip = html("div", { class: "map", pointerdown: drag, pointermove: drag },
                       this.map, this.window);
    this.element = html("div", { class: "viewer" }, this.createToolbar(title),
                        html("div", { class: "stage" }, this.view, strip), this.details);
  }

  createToolbar(title) {
    const options = this.graphs.map((graph) => html("option", {}, graph.title));
    const change = () => this.showGraph(this.graphs[this.graphSelect.selectedIndex]);
    this.graphSelect = html("select", { "aria-label": "Graph", change }, options);
    this.matchLabel = createFaint();
    this.search = html("input", {
      type: "search",
      placeholder: "Find an operator or tensor",
      input: () => this.findMatches(),
      keydown: (event) => event.key === "Enter" && this.stepToMatch(event.shiftKey ? -1 : 1),
    });
    const createZoomButton = (text, title, factor) =>
      html("button", { title, click: () => this.zoomBy(factor) }, text);
    const widen = () => this.element.classList.toggle("wide");
    return html("div", { class: "toolbar" }, html("h3", {}, title),
                this.graphs.length > 1 && this.graphSelect, this.search, this.matchLabel,
                createZoomButton("−", "Zoom out", 1 / ZOOM_STEP),
                createZoomButton("+", "Zoom in", ZOOM_STEP),
                html("button", { title: "Use the whole width", click: widen }, "↔"));
  }

  // The element must be in the document, so that it has a size.
  startRendering() {
    this.showGraph(this.graphs[0]);
    new ResizeObserver(() => this.resizeView()).observe(this.view);
  }

  showGraph(graph) {
    this.layout = graph.layout ??= layOutGraph(graph, this.values);
    this.graphSelect.selectedIndex = this.graphs.indexOf(graph);
    this.selectBox(null);
    this.resizeView();
    this.centerOn(this.layout.rows[0]?.[0]?.x ?? 0, 0);
    this.findMatches();
  }

  resizeView() {
    this.sheet.style.width = `${this.layout.width * this.zoom}px`;
    this.sheet.style.height = `${this.layout.height * this.zoom}px`;
    if (!this.view.clientHeight) return;
    this.drawMap();
    this.drawView();
  }

  centerOn(x, y) {
    const { view, zoom } = this;
    view.scrollTo(x * zoom - view.clientWidth / 2, y * zoom - view.clientHeight / 2);
    this.drawView();
  }

  zoomBy(factor) {
    const { view, sheet } = this;
    const x = (view.scrollLeft + view.clientWidth / 2 - sheet.offsetLeft) / this.zoom;
    const y = view.scrollTop && (view.scrollTop + view.clientHeight / 2) / this.zoom;
    this.zoom = Math.max(MIN_ZOOM, Math.min(MAX_ZOOM, this.zoom * factor));
    this.resizeView();
    this.centerOn(x, y);
  }

  scrollByMap(event) {
    event.currentTarget.setPointerCapture(event.pointerId);
    const { top, height } = this.map.getBoundingClientRect();
    const y = ((event.clientY - top) / height) * this.view.scrollHeight;
    this.view.scrollTop = y - this.view.clientHeight / 2;
  }

  createBoxElement(box) {
    const left = box.x - box.width / 2, titleOffset = box.subtitle ? 0 : 6;
    const { badge, isFallback } = this.annotations.get(box.node?.id) ?? {};
    const states = [box === this.selected && "selected", this.matches.has(box) && "match",
                    isFallback && "fallback"];
    const click = () => (box.producer ? this.goToBox(box.producer) : this.selectBox(box));
    return svg("g", { class: ["box", box.kind, ...states].filter(Boolean).join(" "), click },
      svg("title", {}, box.name),
      svg("rect", { x: left, y: box.y, width: box.width, height: BOX_HEIGHT, rx: box.node ? 5 : 16 }),
      svg("text", { x: box.x, y: box.y + 15 + titleOffset }, box.title),
      svg("text", { x: box.x, y: box.y + 28, class: "type" }, box.subtitle),
      badge && svg("text", { x: left + box.width, y: box.y - 3, class: "badge" }, badge));
  }

  drawView() {
    const { view, zoom, layout } = this;
    const getRowIndex = (pixels) => Math.floor(pixels / zoom / ROW_HEIGHT);
    const first = Math.max(getRowIndex(view.scrollTop) - OVERSCAN_ROWS, 0);
    const end = getRowIndex(view.scrollTop + view.clientHeight) + OVERSCAN_ROWS;
    const items = layout.rows.slice(first, end).flat();
    const top = first * ROW_HEIGHT, height = Math.min(end * ROW_HEIGHT, layout.height) - top;
    const edges = items.flatMap((item) => item.above.map((upper) => getEdgePath(upper, item)));
    this.image.replaceChildren();
    this.image.style.top = `${top * zoom}px`;
    fillElement(this.image,
         { viewBox: `0 ${top} ${layout.width} ${height}`, width: layout.width * zoom,
           height: height * zoom },
         [svg("path", { class: "edges", d: edges.join("") }),
          svg("path", { class: "edges selected", d: this.getSelectedEdges() }),
          items.filter((item) => item.kind).map((box) => this.createBoxElement(box))]);
    this.window.style.top = `${(100 * view.scrollTop) / view.scrollHeight}%`;
    this.window.style.height = `${(100 * view.clientHeight) / view.scrollHeight}%`;
  }

  getSelectedEdges() {
    const getEdgesUp = (item) =>
      item.above.flatMap((upper) =>
        [getEdgePath(upper, item), ...(upper.kind ? [] : getEdgesUp(upper))]);
    const getEdgesDown = (item) =>
      item.below.flatMap((lower) =>
        [getEdgePath(item, lower), ...(lower.kind ? [] : getEdgesDown(lower))]);
    return this.selected ? [...getEdgesUp(this.selected), ...getEdgesDown(this.selected)].join("") : "";
  }

  // Transposes are painted last and matches span the minimap, so that one among thousands is visible.
  drawMap() {
    const { layout, map, view } = this;
    map.height = view.clientHeight;
    const context = map.getContext("2d"), style = getComputedStyle(map);
    const scaleX = MAP_WIDTH / layout.width, scaleY = (map.height * this.zoom) / view.scrollHeight;
    const paintBoxes = (kind, boxes, span) => {
      context.fillStyle = style.getPropertyValue(`--${kind}`);
      for (const box of boxes) context.fillRect(...span(box),
                                                Math.min(Math.max(BOX_HEIGHT * scaleY, 1), 8));
    };
    const filterByKind = (kind) => layout.boxes.filter((box) => box.kind === kind);
    const getBounds = (box) =>
      [(box.x - box.width / 2) * scaleX, box.y * scaleY, Math.max(box.width * scaleX, 2)];
    for (const kind of ["other", "movement", "compute", "port", "transpose"])
      paintBoxes(kind, filterByKind(kind), getBounds);
    const fallbacks = layout.boxes.filter((box) => this.annotations.get(box.node?.id)?.isFallback);
    paintBoxes("bad", fallbacks, (box) => [0, box.y * scaleY, MAP_WIDTH / 8]);
    paintBoxes("match", this.matches, (box) => [0, box.y * scaleY, MAP_WIDTH]);
  }

  findMatches() {
    const query = this.search.value.trim().toLowerCase();
    const getTexts = (box) => [box.op, box.name, ...box.results.map((id) => this.values[id].name)];
    const isMatch = (box) => query && getTexts(box).some((text) => text.toLowerCase().includes(query));
    this.matches = new Set(this.layout.boxes.filter(isMatch));
    this.matchLabel.textContent = query ? "none" : "";
    this.drawMap();
    this.drawView();
    this.stepToMatch(0);
  }

  stepToMatch(delta) {
    const matches = [...this.matches];
    if (!matches.length) return;
    const index = delta && (matches.indexOf(this.selected) + delta + matches.length) % matches.length;
    this.matchLabel.textContent = `${index + 1} of ${formatCount(matches.length)}`;
    this.goToBox(matches[index]);
  }

  goToBox(box) {
    this.selectBox(box);
    this.centerOn(box.x, box.y);
  }

  revealNode(id) {
    const { graph, node } = this.nodeLocations.get(id);
    if (!this.view.clientHeight) document.querySelector(".wide").classList.remove("wide");
    this.showGraph(graph);
    this.goToBox(this.layout.boxes.find((box) => box.node === node));
    this.element.scrollIntoView({ block: "center" });
  }

  createTensorLine(role, id, producer) {
    const { name, type, constant } = this.values[id];
    const label = name || (constant ? "constant" : "unnamed");
    return html("div", {}, createFaint(role), type && createCode(type),
                producer ? createLink(label, () => this.goToBox(producer)) : createFaint(label),
                constant && name && createFaint("constant"));
  }

  selectBox(box) {
    this.selected = box;
    this.details.replaceChildren();
    fillElement(this.details, {}, box ? [
      html("div", {}, html("b", {}, box.op), createCode(box.name)),
      (this.annotations.get(box.node?.id)?.lines ?? []).map((line) => html("p", {}, line())),
      (box.node?.bodies ?? []).map((body) =>
        html("div", {}, createLink(body.title, () => this.showGraph(body)))),
      box.operands.map((id) => this.createTensorLine("in", id, this.layout.producers.get(id))),
      box.results.map((id) => this.createTensorLine("out", id)),
    ] : [createFaint("Click an operator to see its tensors and weights.")]);
    this.drawView();
  }
}
