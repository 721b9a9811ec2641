"use strict";
// The page reads well without this. It only ever sets text, never markup.
const section = document.getElementById("index");
if (section) {
  const find = (selector) => section.querySelector(selector);
  const { phrases, rows } = JSON.parse(find("script").textContent);
  const [form, input, select, more] = ["form", "input", "select", "button"].map(find);
  const lower = phrases.map((phrase) => phrase.toLowerCase());
  const element = (tag, content, className = "") => {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...content);
    return made;
  };
  const line = ([verdict, place, what, where, size]) => {
    const cells = [
      element("span", [phrases[verdict]], `badge ${phrases[verdict]}`),
      element("code", [phrases[place]]),
      phrases[what],
      phrases[where],
      size,
    ];
    return element("tr", cells.map((cell) => element("td", [cell])));
  };
  let shown;
  const draw = (count) => {
    const words = input.value.toLowerCase().split(/\s+/);
    const found = rows.filter(
      (row) =>
        (!select.value || phrases[row[0]] === select.value) &&
        words.every((word) => row.slice(1, 4).some((phrase) => lower[phrase].includes(word))),
    );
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
  draw(25);
}

const reveal = () => {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
};
window.addEventListener("hashchange", reveal);
reveal();
