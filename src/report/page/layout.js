// Layered graph layout, top to bottom, in linear time except for sorting each row.
//
// A tensor that skips rows uses one lane for all its users. If it skips more than MAX_LANE_LENGTH
// rows, a reference box is drawn next to its user instead. Constants are not drawn.

const ROW_HEIGHT = 58, BOX_HEIGHT = 34, BOX_GAP = 16, LANE_GAP = 9, MARGIN = 20;
const MAX_LANE_LENGTH = 32, ORDER_SWEEPS = 4, PLACE_SWEEPS = 8;
const MAX_TITLE_LENGTH = 32, MAX_TYPE_LENGTH = 42;

const KINDS = [
  ["transpose", /^transpose$/i],
  ["compute", /conv|matmul|gemm|fully|lstm|gru|rnn|attention|einsum/i],
  ["movement", /shape|squeeze|expand|flatten|concat|split|slice|gather|pack|pad|tile|identity|cast/i],
];

const getOpKind = (op) => KINDS.find(([, pattern]) => pattern.test(op))?.[0] ?? "other";

function createItem(fields) {
  return { uses: [], above: [], below: [], width: 0, x: 0, row: 0, ...fields };
}

function createBox(kind, title, subtitle, fields) {
  title = shortenText(title, MAX_TITLE_LENGTH);
  if (subtitle.length > MAX_TYPE_LENGTH) subtitle = `${subtitle.slice(0, MAX_TYPE_LENGTH - 1)}…`;
  const width = 20 + Math.max(7.8 * title.length, 6.1 * subtitle.length, 44);
  return createItem({ kind, title, subtitle, width, ...fields });
}

// Returns the boxes in graph order, each with the boxes and tensors that it uses.
function makeBoxes(graph, values) {
  const boxes = [], producers = new Map();
  const addBox = (box, operands, results) => {
    for (const id of new Set(operands)) if (producers.has(id)) box.uses.push([producers.get(id), id]);
    for (const id of results) producers.set(id, box);
    boxes.push(Object.assign(box, { operands, results }));
  };
  const getType = (id) => values[id]?.type ?? "";
  const createPortBox = (op, { name, value }) => createBox("port", name, getType(value), { op, name });
  for (const port of graph.inputs)
    if (!values[port.value].constant) addBox(createPortBox("input", port), [], [port.value]);
  for (const node of graph.nodes) {
    const fields = { node, op: node.op, name: node.name };
    addBox(createBox(getOpKind(node.op), node.op, getType(node.out[0]), fields), node.in, node.out);
  }
  for (const port of graph.outputs) addBox(createPortBox("output", port), [port.value], []);
  return { boxes, producers };
}

// Assigns each box the earliest row. A box with no more operands than users then moves down to the
// row above its first user.
function assignRows(boxes) {
  const users = new Map(boxes.map((box) => [box, []]));
  for (const box of boxes)
    for (const [producer] of box.uses) {
      box.row = Math.max(box.row, producer.row + 1);
      users.get(producer).push(box);
    }
  for (let i = boxes.length - 1; i >= 0; i--) {
    const box = boxes[i], boxUsers = users.get(box);
    if (boxUsers.length && box.uses.length <= boxUsers.length)
      box.row = boxUsers.reduce((row, user) => Math.min(row, user.row - 1), Infinity);
  }
}

function connectItems(upper, lower) {
  upper.below.push(lower);
  lower.above.push(upper);
}

function makeRows(boxes, values) {
  const rows = [], lanes = new Map();
  const addToRow = (item, row) => {
    while (rows.length <= row) rows.push([]);
    rows[row].push(Object.assign(item, { row }));
    return item;
  };
  for (const box of boxes) {
    addToRow(box, box.row);
    for (const [producer, id] of box.uses) {
      const skipped = box.row - producer.row - 1;
      if (skipped > MAX_LANE_LENGTH) {
        const name = values[id].name || producer.name || producer.op;
        const jump = createBox("jump", `↑ ${shortenText(name, 16)}`, values[id].type, { producer });
        connectItems(addToRow(jump, box.row - 1), box);
        continue;
      }
      if (!lanes.has(id)) lanes.set(id, [producer]);
      const lane = lanes.get(id);
      while (lane.length <= skipped) {
        lane.push(addToRow(createItem({ lane }), producer.row + lane.length));
        connectItems(lane.at(-2), lane.at(-1));
      }
      connectItems(lane[skipped], box);
    }
  }
  return rows;
}

function sweepRows(rows, times, visit) {
  for (let time = 0; time < times; time++) {
    const down = time % 2 === 0;
    for (const row of down ? rows : [...rows].reverse()) visit(row, down ? "above" : "below", time);
  }
}

function getMeanX(items, defaultX) {
  return items.length ? items.reduce((sum, item) => sum + item.x, 0) / items.length : defaultX;
}

// Reduces edge crossings by sorting each row by the mean position of its neighbors.
function orderRows(rows) {
  const spaceEvenly = (row) => row.forEach((item, i) => (item.x = (i + 0.5) / row.length));
  rows.forEach(spaceEvenly);
  sweepRows(rows, ORDER_SWEEPS + 1, (row, side) => {
    for (const item of row) item.x = getMeanX(item[side], item.x);
    spaceEvenly(row.sort((a, b) => a.x - b.x));
  });
}

// Moves a row's items as close to `getTargetX` as their order and widths allow, with the
// pool-adjacent-violators algorithm: neighbors that would overlap move together.
function packRow(row, getTargetX, laneWeight = 2) {
  const pools = [];
  let offset = 0;
  row.forEach((item, i) => {
    const left = row[i - 1];
    if (left) offset += (left.width + item.width) / 2 + (left.kind || item.kind ? BOX_GAP : LANE_GAP);
    item.offset = offset;
    const weight = item.kind ? 1 : laneWeight;
    const pool = { first: i, weight, sum: weight * (getTargetX(item) - offset) };
    while (pools.length && pools.at(-1).sum / pools.at(-1).weight > pool.sum / pool.weight) {
      const { first, weight, sum } = pools.pop();
      Object.assign(pool, { first, weight: pool.weight + weight, sum: pool.sum + sum });
    }
    pools.push(pool);
  });
  pools.forEach((pool, p) => {
    for (const item of row.slice(pool.first, pools[p + 1]?.first))
      item.x = pool.sum / pool.weight + item.offset;
  });
}

// Pulls every row toward the center, so that a long graph does not drift out of view.
const CENTERING_FACTOR = 0.97;

function placeRows(rows) {
  for (const row of rows) packRow(row, () => 0);
  sweepRows(rows, PLACE_SWEEPS, (row, side, time) => {
    const getNeighbors = (item) => (time < 2 ? item[side] : [...item.above, ...item.below]);
    packRow(row, (item) => CENTERING_FACTOR * getMeanX(getNeighbors(item), item.x));
  });
}

// Straightens each lane at its outermost position.
function straightenLanes(rows) {
  const tracks = new Map();
  const getTrackX = ([producer, ...steps]) => {
    const side = Math.sign(getMeanX(steps) - producer.x) || 1;
    return side * Math.max(...steps.map((step) => step.x * side));
  };
  for (const { lane } of rows.flat()) if (lane && !tracks.has(lane)) tracks.set(lane, getTrackX(lane));
  for (const row of rows) packRow(row, (item) => tracks.get(item.lane) ?? item.x, 100);
}

function layOutGraph(graph, values) {
  const { boxes, producers } = makeBoxes(graph, values);
  assignRows(boxes);
  const rows = makeRows(boxes, values);
  orderRows(rows);
  placeRows(rows);
  straightenLanes(rows);
  const items = rows.flat();
  const half = items.reduce((maximum, item) => Math.max(maximum, Math.abs(item.x) + item.width / 2), 0);
  for (const item of items) {
    item.x += half + MARGIN;
    item.y = MARGIN + item.row * ROW_HEIGHT;
  }
  const [width, height] = [2 * half, rows.length * ROW_HEIGHT].map((size) => size + 2 * MARGIN);
  return { boxes, producers, rows, width, height };
}
