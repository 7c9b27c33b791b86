// Each person's answers: what the browser keeps, and what the saved file holds.
const { key, round, file, classes, noFit, unsure, cards, separator } = JSON.parse(document.getElementById("data").textContent);
const STORE = `graphreact-${key}/`;
const BLANK = { label: "", second: "", note: "", twins: {}, time: 0 };
const MOST_UNDONE = 500;
const cells = new Map(classes.map(({ name, cell }) => [name, cell]));
const onPage = new Set(cards.map(({ ref }) => ref));

// `answers` are by a card's ref. One that is cleared keeps its time, which tells `learn` to withdraw it.
const newcomer = (name) => ({ name, formerly: [], clock: 0, answers: {}, saved: null });
let person = newcomer("");
let storage = {};
let isKept = true;
const undone = { undo: [], redo: [] };

// Where the browser refuses to store anything, the page goes on in memory.
function guarded(action) {
  try {
    action();
  } catch {
    [storage, isKept] = [{ ...storage }, false];
  }
}
guarded(() => (storage = localStorage));

const placeOf = (name) => STORE + name.toLowerCase();
const stored = (name) => JSON.parse(storage[placeOf(name)] ?? "null");
const everyone = () => Object.keys(storage).filter((place) => place.startsWith(STORE)).sort().map((place) => JSON.parse(storage[place]));

// An item that is asked about again starts empty, if the run has already learned the answer that is kept here.
function answerOf({ ref, learned }, whose = person) {
  const answer = whose.answers[ref] ?? BLANK;
  return learned.includes(answer.time) ? BLANK : answer;
}

const countAnswered = (whose = person) => cards.filter((card) => answerOf(card, whose).label).length;
// There is a separator where an item may have several categories.
const namesIn = (label) => (separator && label ? label.split(separator) : [label]);
// If the page was written again with fewer items, the answers to the others still belong in its file.
const answersOffPage = () => Object.values(person.answers).filter((answer) => answer.round === round && !onPage.has(answer.ref));
const answersToSave = () => [...cards.map((card) => answerOf(card)), ...answersOffPage()].filter(({ hadLabel, note }) => hadLabel || note.trim());
const isUnsaved = ({ time }) => time > (person.saved?.file === file ? person.saved.clock : 0);

function restore() {
  person = stored(person.name) ?? person;
}

function update(action) {
  restore(); // The same page may be open in another tab.
  person.clock = Math.max(Date.now(), person.clock + 1);
  action();
  const keep = () => (storage[placeOf(person.name)] = JSON.stringify(person));
  guarded(keep);
  if (!isKept) keep();
}

function signIn(name) {
  if (placeOf(name) !== placeOf(person.name)) Object.assign(undone, { undo: [], redo: [] });
  person = stored(name) ?? newcomer(name);
}

// The file then names the former spelling, so that `learn` does not take one person for two.
function rename(name) {
  const old = person.name;
  update(() => {
    person.formerly = [...person.formerly, ...(person.saved ? [old] : [])].filter((each) => placeOf(each) !== placeOf(name));
    person.name = name;
    for (const answer of answersToSave()) answer.time = person.clock;
    delete storage[placeOf(old)];
  });
}

// Replace a card's answer, and return what it was. A twin that was ever ticked stays in the file, to be withdrawn.
function replace(card, fields) {
  let old;
  update(() => {
    old = answerOf(card);
    const unticked = Object.fromEntries(Object.keys(old.twins).map((ref) => [ref, false]));
    const twins = { ...unticked, ...(fields.twins ?? old.twins) };
    const ids = { ...old.ids, ...Object.fromEntries([card, ...card.twins].map(({ ref, cell }) => [ref, cell])) };
    const answer = { ...old, ...fields, twins, ids, ref: card.ref, round, time: person.clock };
    answer.hadLabel = Boolean(old.hadLabel || answer.label);
    if (answer.second === answer.label || [noFit, unsure].includes(answer.label)) answer.second = "";
    person.answers[card.ref] = answer;
  });
  return [card, old];
}

function change(card, fields) {
  undone.undo = [...undone.undo.slice(-MOST_UNDONE), replace(card, fields)];
  undone.redo = [];
}

// Returns the card that it changed.
function travel(direction) {
  const last = undone[direction].pop();
  if (last) undone[direction === "undo" ? "redo" : "undo"].push(replace(...last));
  return last?.[0];
}

// A spreadsheet must not take what a person typed for a formula.
const typed = (text) => text.replace(/(^|[;\t])(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'");

function rowsOf({ ref, ids, label, second, note, twins, time, hadLabel }) {
  const said = [namesIn(label).map((name) => cells.get(name) ?? name).join(separator), (label && cells.get(second)) || ""];
  const when = hadLabel ? new Date(time).toISOString() : ""; // A note alone withdraws nothing.
  const row = (of, answer, remark) => [ids[of], ...answer, remark, typed(person.name), typed(person.formerly.join("|")), when, of];
  const ticked = hadLabel ? Object.entries(twins) : [];
  return [row(ref, said, typed(note.trim())), ...ticked.map(([twin, isTicked]) => row(twin, isTicked ? said : ["", ""], ""))];
}

function download() {
  update(() => {
    const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
    const rows = answersToSave().flatMap(rowsOf).map((row) => row.map(quoted).join(","));
    const lines = ["id,label,second_label,note,by,formerly,answered_at,ref", ...rows];
    const href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: file }).click();
    person.saved = { file, clock: person.clock };
  });
}
