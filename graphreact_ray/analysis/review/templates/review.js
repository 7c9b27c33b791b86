const $ = (id) => document.getElementById(id);
const { key, file, classes, noFit, cards } = JSON.parse($("data").textContent);
const STORE = `graphreact-${key}`;
const SKIPPED = -1;
const MOST_LISTED = 60;
const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const names = classes.map(({ name }) => fold(name));

// Every decision in order, as [card, class]. Undo takes back the last.
let history = [];
let at = 0;
let listed = [];
let marked = -1;

const answers = () => new Map(history);

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function keep(action) {
  try {
    action();
  } catch {
    $("notice").hidden = false;
  }
}

function restore() {
  keep(() => ({ history, at } = JSON.parse(localStorage.getItem(STORE)) ?? { history, at }));
}

function moveTo(card) {
  at = card;
  keep(() => localStorage.setItem(STORE, JSON.stringify({ history, at })));
  $("search").value = "";
  document.activeElement.blur();
  show();
}

function nextOpen(start) {
  const given = answers();
  const next = cards.findIndex((_, card) => card >= start && (given.get(card) ?? SKIPPED) === SKIPPED);
  return next < 0 ? cards.length : next;
}

function decide(number) {
  if (at < cards.length && number !== undefined) {
    history.push([at, number]);
    moveTo(nextOpen(at + 1));
  }
}

function undo() {
  if (history.length) moveTo(history.pop()[0]);
}

function save() {
  const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
  const rows = [...answers()].map(([card, number]) => [cards[card].cell, classes[number]?.cell ?? "", cards[card].ref]);
  const lines = ["id,label,ref", ...rows.map((row) => row.map(quoted).join(","))];
  const href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: file }).click();
}

function matching(shares) {
  const query = fold($("search").value).trim();
  const words = query.split(/\s+/);
  const likeliestFirst = [...new Set([...shares.keys(), ...classes.keys()])];
  const distance = (number) => (!query || names[number] === query ? 0 : names[number].startsWith(query) ? 1 : 2);
  return likeliestFirst
    .filter((number) => words.every((word) => names[number].includes(word)))
    .sort((one, other) => distance(one) - distance(other));
}

function showClasses() {
  const shares = new Map(cards[at].likeliest);
  const found = matching(shares);
  const isSearching = document.activeElement === $("search");
  listed = found.slice(0, MOST_LISTED);
  const items = listed.map((number, place) => {
    const { name, description } = classes[number];
    const share = shares.has(number) ? `${Math.round(100 * shares.get(number))}%` : "";
    const item = document.createElement("li");
    item.append(element("kbd", place < 9 && !isSearching ? place + 1 : ""), element("span", name), element("span", share, "quiet"));
    if (description) item.append(element("small", description));
    item.style.setProperty("--share", share || "0%");
    item.addEventListener("mousedown", (event) => event.preventDefault()); // Leaving the search would redraw the list.
    item.addEventListener("click", () => decide(number));
    return item;
  });
  $("classes").replaceChildren(...items);
  $("classes").scrollTop = 0;
  const hidden = found.length - listed.length;
  $("more").textContent = hidden ? `${hidden} more: type to narrow the list` : found.length ? "" : "No class matches. Esc clears the search.";
  mark(shares.size || $("search").value ? 0 : -1);
}

function mark(place) {
  marked = Math.min(place, listed.length - 1);
  [...$("classes").children].forEach((item, other) => item.classList.toggle("marked", other === marked));
  $("classes").children[marked]?.scrollIntoView({ block: "nearest" });
}

function showNode({ id, title, text, neighbours }) {
  $("place").textContent = `Node ${at + 1} of ${cards.length}`;
  $("id").textContent = id;
  $("title").textContent = title;
  $("text").textContent = text || (title ? "" : "(no text)");
  $("linked").textContent = neighbours.length ? "Linked nodes" : "No linked nodes";
  const items = neighbours.map((other) => {
    const item = element("li", other.text);
    item.prepend(element("code", other.id));
    return item;
  });
  $("neighbours").replaceChildren(...items);
  $("node").scrollTop = 0;
}

function show() {
  const given = [...answers().values()];
  const skipped = given.filter((number) => number === SKIPPED).length;
  const isDone = at >= cards.length;
  const last = history.at(-1);
  Object.assign($("progress"), { max: cards.length, value: given.length });
  $("count").textContent = `${given.length - skipped} of ${cards.length} labelled${skipped ? `, ${skipped} skipped` : ""}`;
  $("last").textContent = last ? `Last: ${classes[last[1]]?.name ?? "skipped"}` : "";
  $("undo").disabled = !last;
  $("skip").disabled = isDone;
  $("none").disabled = isDone;
  $("node").hidden = isDone;
  $("choice").hidden = isDone;
  $("done").hidden = !isDone;
  $("revisit").hidden = !skipped;
  $("revisit").textContent = `Look again at the ${skipped} skipped`;
  if (!isDone) {
    showNode(cards[at]);
    showClasses();
  }
}

function actionFor({ key, ctrlKey, metaKey, altKey, target }) {
  const isTyping = target === $("search");
  const isEmpty = !$("search").value;
  if (ctrlKey || metaKey) return { s: save, z: isEmpty && undo }[key];
  if (altKey || (key === "Enter" && target.matches("button"))) return null;
  if (key === "ArrowLeft") return isEmpty && undo;
  if (at >= cards.length) return null;
  if (/^[1-9]$/.test(key) && !isTyping) return () => decide(listed[key - 1]);
  return {
    0: !isTyping && (() => decide(noFit)),
    ArrowRight: isEmpty && (() => decide(SKIPPED)),
    ArrowDown: () => mark(marked + 1),
    ArrowUp: () => mark(Math.max(0, marked - 1)),
    Enter: () => decide(listed[marked]),
    Escape: () => moveTo(at),
    "/": !isTyping && (() => $("search").focus()),
  }[key];
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const action = actionFor(event);
  if (action) {
    event.preventDefault();
    if (!event.repeat || ["ArrowDown", "ArrowUp"].includes(event.key)) action(); // A held key must not label nodes unseen.
  } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    $("search").focus();
  }
});
for (const kind of ["input", "focus", "blur"]) {
  $("search").addEventListener(kind, () => at < cards.length && showClasses());
}
$("undo").addEventListener("click", undo);
$("skip").addEventListener("click", () => decide(SKIPPED));
$("none").addEventListener("click", () => decide(noFit));
$("revisit").addEventListener("click", () => moveTo(nextOpen(0)));
for (const button of [$("save"), $("finish")]) {
  button.addEventListener("click", () => {
    save();
    button.blur();
  });
}
window.addEventListener("storage", () => {
  restore(); // The same page in another tab has moved on.
  show();
});
restore();
show();
