// The page keeps the game's moves, and asks the server for the position that they lead to.
const $ = (id) => document.getElementById(id);
const STONES = { X: "first", O: "second" };
const WATCHING_MS = 400;
let game;
let view;
let made = []; // {move, name, cell, side}
let asking = new AbortController();
let focus = 0; // the cell that the keyboard is on
let picked = null; // a cell on which several moves can be made

const isHuman = (side) => ["both", String(side)].includes($("side").value);
const myTurn = () => view && !view.over && isHuman(view.side);
const signed = (value) => (value < -0.005 ? "−" : "+") + Math.abs(value).toFixed(2);
const same = (a, b) => Boolean(a && b) && a[0] === b[0] && a[1] === b[1];

function element(tag, text, parent) {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  return made;
}

async function ask(simulations, signal) {
  const body = JSON.stringify({ moves: made.map((entry) => entry.move), simulations });
  const reply = await fetch("position", { method: "POST", body, signal });
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  signal.throwIfAborted();
  return answer;
}

// Whatever was being waited for belongs to an older position, and is dropped.
async function update(unchanged = null) {
  asking.abort();
  const { signal } = (asking = new AbortController());
  [view, picked] = [unchanged, null];
  try {
    show(await ask(null, signal));
    if (view.over || (myTurn() && !$("hints").checked)) return;
    const level = Number($("level").value);
    show(await ask(myTurn() ? Math.min(level, game.level) : level, signal));
    if (myTurn()) return;
    if ($("side").value === "none") await new Promise((done) => setTimeout(done, WATCHING_MS));
    if (!signal.aborted) play(view.legal.find((legal) => legal.move === view.analysis.move));
  } catch (error) {
    if (signal.aborted) return;
    $("status").textContent = error instanceof TypeError ? "offbook play has stopped. Start it again." : error.message;
  }
}

function play(legal) {
  made.push({ ...legal, side: view.side });
  update();
}

// On a board that is played by columns, any cell of a column will do.
const movesAt = (cell) => view.legal.filter((legal) => same(legal.cell, cell) || (view.columns && legal.cell[1] === cell[1]));

function choose(cell) {
  const moves = myTurn() ? movesAt(cell) : [];
  if (moves.length === 1) return play(moves[0]);
  if (!moves.length) return;
  picked = cell;
  show(view);
  $("choices").firstChild.focus();
}

// Writes the search's share and best value for some moves on their button, and returns them in words.
function annotate(button, moves) {
  const { policy = {}, q = {} } = ($("hints").checked && view.analysis) || {};
  const share = moves.reduce((sum, { move }) => sum + (policy[move] ?? 0), 0);
  const values = moves.map(({ move }) => q[move]).filter((value) => value !== undefined);
  button.style.setProperty("--share", Math.sqrt(share));
  if (share < 0.005) return "";
  const words = [element("b", `${Math.round(100 * share)}%`, button).textContent];
  if (values.length) words.push(element("small", signed(Math.max(...values)), button).textContent);
  return `, ${words.join(", ")}`;
}

function drawBoard() {
  const board = $("board");
  const columns = view.grid[0].length;
  board.style.setProperty("--columns", columns);
  if (board.children.length !== view.grid.flat().length) {
    board.replaceChildren();
    for (const _ of view.grid.flat()) element("button", "", board);
  }
  view.grid.flat().forEach((held, index) => {
    const button = board.children[index];
    const cell = [Math.floor(index / columns), index % columns];
    const moves = view.legal.filter((legal) => same(legal.cell, cell));
    const stone = Object.hasOwn(STONES, held) ? STONES[held] : "";
    button.replaceChildren();
    if (held && !stone) element("span", held, button).className = "piece";
    button.className = stone;
    button.classList.toggle("legal", myTurn() && moves.length > 0);
    button.classList.toggle("last", same(made.at(-1)?.cell, cell));
    button.classList.toggle("chosen", same(picked, cell));
    button.tabIndex = index === focus ? 0 : -1;
    const what = stone ? `${stone} player's` : held || "empty";
    const names = moves.length ? `, play ${moves.map((legal) => legal.name).join(" or ")}` : "";
    button.ariaLabel = `Row ${cell[0] + 1}, column ${cell[1] + 1}: ${what}${names}${annotate(button, moves)}`;
    button.title = moves.map((legal) => legal.name).join(", ");
    button.onclick = () => choose(cell);
    button.onfocus = () => {
      board.children[focus].tabIndex = -1;
      board.children[(focus = index)].tabIndex = 0;
    };
  });
}

function drawChoices() {
  const choices = $("choices");
  const focused = [...choices.children].indexOf(document.activeElement);
  const listed = picked ? movesAt(picked) : view.legal.filter((legal) => !legal.cell);
  // Buttons are kept where they can be: one that is replaced while it is pressed loses its click.
  while (choices.children.length > listed.length) choices.lastChild.remove();
  for (const [index, legal] of listed.entries()) {
    const button = choices.children[index] ?? element("button", "", choices);
    button.textContent = legal.name;
    annotate(button, [legal]);
    button.onclick = () => myTurn() && play(legal);
  }
  if (focused >= 0) (choices.children[Math.min(focused, listed.length - 1)] ?? $("board").children[focus] ?? $("undo")).focus();
}

function describe() {
  const last = made.length && !isHuman(made.at(-1).side) ? `offbook played ${made.at(-1).name}. ` : "";
  const alone = ["both", "none"].includes($("side").value);
  const who = (side) => `The ${side ? "second" : "first"} player`;
  if (picked) return "Several moves go there. Choose one below.";
  if (!view.over) return last + (!myTurn() ? "offbook is thinking." : alone && game.players > 1 ? `${who(view.side)} moves.` : "Your move.");
  if (game.players === 1) return `${last}Game over, with a score of ${view.score.toFixed(3)}.`;
  if (!view.score) return `${last}It is a draw.`;
  const winner = view.score > 0 ? 0 : 1;
  return last + (alone ? `${who(winner)} wins.` : isHuman(winner) ? "You win." : "offbook wins.");
}

function show(shown) {
  view = shown;
  $("board").hidden = !view.grid;
  $("text").hidden = Boolean(view.grid);
  $("text").textContent = view.text ?? "";
  if (view.grid) drawBoard();
  drawChoices();
  $("status").textContent = describe();
  $("record").textContent = made.map((entry) => entry.name).join(" ");
  $("judgement").style.visibility = $("hints").checked ? "visible" : "hidden";
  if (view.over || view.analysis) {
    const value = view.over ? view.score : view.analysis.value * (view.side ? -1 : 1);
    $("lead").style.width = `${50 + 50 * value}%`;
    $("value").textContent = `Value ${signed(value)}${game.players > 1 ? " for the first player" : ""}`;
  }
}

// Back to the person's last move. If the agent has made them all, it stops to let the person go on.
function undo() {
  if ($("side").value === "none") $("side").value = "both";
  const last = made.findLastIndex((entry) => isHuman(entry.side));
  if (last >= 0) made = made.slice(0, last);
  update();
}

function restart() {
  made = [];
  update();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  const cells = $("board").children;
  if (step && cells.length) {
    const columns = Number($("board").style.getPropertyValue("--columns"));
    const within = (at, size) => Math.max(0, Math.min(size - 1, at));
    const row = within(Math.floor(focus / columns) + step[0], cells.length / columns);
    cells[row * columns + within((focus % columns) + step[1], columns)].focus();
    event.preventDefault();
  }
  ({ u: undo, n: restart, h: () => $("hints").click() })[event.key.toLowerCase()]?.();
}

async function begin() {
  game = await (await fetch("game")).json();
  document.title = $("title").textContent = game.title;
  for (const level of game.levels) {
    const text = level ? `${level.toLocaleString("en")} simulations` : "the network alone";
    element("option", text, $("level")).value = level;
  }
  $("level").value = game.level;
  if (game.players === 1) {
    $("side").replaceChildren(new Option("every move", "both"), new Option("no move: watch", "none"));
  }
  $("undo").onclick = undo;
  $("restart").onclick = restart;
  $("side").onchange = $("level").onchange = $("hints").onchange = () => update(view); // a click meanwhile still counts
  document.onkeydown = onKey;
  update();
}

begin();
