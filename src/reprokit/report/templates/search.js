"use strict";
// The page reads well without this. It only ever sets text, never markup.
const element = (tag, content, className = "") => {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
};

const section = document.getElementById("index");
if (section) {
  const find = (selector) => section.querySelector(selector);
  const { phrases, rows } = JSON.parse(find("script").textContent);
  const [form, input, select, more] = ["form", "input", "select", "button"].map(find);
  const lower = phrases.map((phrase) => phrase.toLowerCase());
  const [VERDICT, ROUND, CASE] = [0, 4, 5];
  const valuesOf = (column) => new Set(rows.map((row) => lower[row[column]]));
  const verdicts = new Set([...select.options].map((option) => option.value));
  const cases = valuesOf(CASE);
  const line = ([verdict, place, what, where, , , size]) => {
    const cells = [
      element("span", [phrases[verdict]], `badge ${phrases[verdict]}`),
      element("code", [phrases[place]]),
      phrases[what],
      phrases[where],
      size,
    ];
    return element("tr", cells.map((cell) => element("td", [cell])));
  };
  // "round 2", a verdict and a case's name must match as a whole. Any other word may be a part.
  const condition = (term) => {
    const round = term.match(/^round\s+(\S+)/);
    if (round) return (row) => lower[row[ROUND]] === round[1];
    if (verdicts.has(term)) return (row) => lower[row[VERDICT]] === term;
    if (cases.has(term)) return (row) => lower[row[CASE]] === term;
    return (row) => row.slice(1, 4).some((phrase) => lower[phrase].includes(term));
  };
  let shown;
  const draw = (count) => {
    const terms = `${select.value} ${input.value}`.toLowerCase().match(/round\s+-?\d\S*|\S+/g);
    const conditions = (terms ?? []).map((term) => condition(term.replace(/(?<=.)[,;:.]$/, "")));
    const found = rows.filter((row) => conditions.every((holds) => holds(row)));
    shown = Math.min(count, found.length);
    find("tbody").replaceChildren(...found.slice(0, shown).map(line));
    find("output").value = `${shown.toLocaleString("en")} of ${found.length.toLocaleString("en")}`;
    more.hidden = shown === found.length;
  };
  form.hidden = false;
  form.addEventListener("input", () => draw(25));
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => draw(shown + 200));
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === input) return;
    event.preventDefault();
    input.focus();
  });
  // On the way back to a page, the browser fills the form in again only after it has loaded.
  window.addEventListener("pageshow", () => setTimeout(draw, 0, Math.max(shown, 25)));
  draw(25);
}

const reveal = (hash) => {
  const target = document.getElementById(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
};
window.addEventListener("hashchange", () => reveal(location.hash));
document.addEventListener("click", ({ target }) => {
  reveal(target.closest("a[href^='#']")?.hash ?? "");
});
reveal(location.hash);

for (const command of document.querySelectorAll(".command pre")) {
  const button = element("button", ["Copy"]);
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(command);
    await navigator.clipboard?.writeText(command.textContent);
    button.textContent = navigator.clipboard ? "Copied" : "Selected";
  });
  command.after(button);
}
