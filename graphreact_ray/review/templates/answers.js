// The person's answers: what the browser keeps, and what the saved file holds.
const { key, file, classes, noFit, unsure, cards, separator } = JSON.parse(document.getElementById("data").textContent);
const STORE = `graphreact-${key}`;
const BLANK = { label: "", second: "", note: "", twins: {}, time: 0 };
const MOST_UNDONE = 500;
const cells = new Map(classes.map(({ name, cell }) => [name, cell]));

// `answers` and `saved` are by a card's ref. An answer that is withdrawn keeps its time, which tells `learn` so.
let state = { name: "", savedName: "", clock: 0, at: null, answers: {}, saved: {} };
let isKept = true;
const undone = { undo: [], redo: [] };

const answerOf = ({ ref }) => state.answers[ref] ?? BLANK;
// There is a separator where an item may have several classes.
const namesIn = (label) => (separator && label ? label.split(separator) : [label]);
const isUnsaved = (card) => {
  const { time } = answerOf(card);
  return time > 0 && (time !== state.saved[card.ref] || state.name !== state.savedName);
};

function guarded(action) {
  try {
    action();
  } catch {
    isKept = false;
  }
}

function restore() {
  if (isKept) guarded(() => (state = JSON.parse(localStorage.getItem(STORE)) ?? state));
}

function update(action) {
  restore(); // The same page may be open in another tab.
  action();
  guarded(() => localStorage.setItem(STORE, JSON.stringify(state)));
}

// Replace some answers, and return what they were. A twin that was ever ticked stays in the file, to be withdrawn.
function replace(changes) {
  let before;
  update(() => {
    before = changes.map(([card]) => [card, answerOf(card)]);
    state.clock = Math.max(Date.now(), state.clock + 1);
    for (const [card, fields] of changes) {
      const old = answerOf(card);
      const unticked = Object.fromEntries(Object.keys(old.twins).map((ref) => [ref, false]));
      const twins = { ...unticked, ...(fields.twins ?? old.twins) };
      const answer = { ...old, ...fields, twins, time: state.clock };
      if (answer.second === answer.label || [noFit, unsure].includes(answer.label)) answer.second = "";
      state.answers[card.ref] = answer;
    }
  });
  return before;
}

function change(changes) {
  undone.undo = [...undone.undo.slice(-MOST_UNDONE), replace(changes)];
  undone.redo = [];
}

// Returns the first card that it changed.
function travel(direction) {
  const changes = undone[direction].pop();
  if (changes) undone[direction === "undo" ? "redo" : "undo"].push(replace(changes));
  return changes?.[0][0];
}

// A spreadsheet must not take what a person typed for a formula.
const typed = (text) => text.replace(/(^|[;\t])(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'");

function rowsOf(card) {
  const { label, second, note, twins, time } = answerOf(card);
  const said = [namesIn(label).map((name) => cells.get(name) ?? name).join(separator), (label && cells.get(second)) || ""];
  const row = ({ cell, ref }, answer, remark) => [cell, ...answer, remark, typed(state.name), new Date(time).toISOString(), ref];
  const ticked = card.twins.filter(({ ref }) => ref in twins);
  return time ? [row(card, said, typed(note.trim())), ...ticked.map((twin) => row(twin, twins[twin.ref] ? said : ["", ""], ""))] : [];
}

function download() {
  update(() => {
    const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
    const lines = ["id,label,second_label,note,by,answered_at,ref", ...cards.flatMap(rowsOf).map((row) => row.map(quoted).join(","))];
    const href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: file }).click();
    for (const card of cards) state.saved[card.ref] = answerOf(card).time;
    state.savedName = state.name;
  });
}
