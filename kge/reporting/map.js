// Lets a reader search the map, and pick a dot by touch. Labels are only ever set as text.
const MAX_MATCHES_LISTED = 12;
const REACH = 30; // pixels from a touch to a dot

const [map, search, matches, chosen] = ["map", "search", "matches", "chosen"].map((id) =>
  document.getElementById(id),
);
const dots = [...map.querySelectorAll("circle")];

const nameOf = (dot) => dot.textContent;
const simplified = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const searchable = dots.map((dot) =>
  simplified([nameOf(dot), dot.dataset.label, dot.dataset.group].join("\n")),
);

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function buttonFor(dot) {
  const hasNamesake = dots.some((other) => other !== dot && nameOf(other) === nameOf(dot));
  const label = hasNamesake && dot.dataset.label ? ` (${dot.dataset.label})` : "";
  return Object.assign(element("button", nameOf(dot) + label), { onclick: () => choose(dot) });
}

// Give these dots the class, and draw them above the others.
function mark(className, marked) {
  dots.forEach((dot) => dot.classList.remove(className));
  marked.forEach((dot) => dot.classList.add(className));
  map.append(...marked);
}

function choose(dot) {
  const { label, group, near } = dot.dataset;
  const neighbours = JSON.parse(near).map((position) => dots[position]);
  mark("near", neighbours);
  mark("chosen", [dot]);
  const heading = element("p", "");
  heading.append(element("b", nameOf(dot)), label ? ` (${label})` : "", `: ${group}`);
  chosen.replaceChildren(heading, "Most like it: ", ...neighbours.map(buttonFor));
}

search.addEventListener("input", () => {
  const wanted = simplified(search.value.trim());
  const found = wanted ? dots.filter((_, position) => searchable[position].includes(wanted)) : [];
  found.sort((a, b) => nameOf(a).length - nameOf(b).length);
  map.classList.toggle("searched", Boolean(wanted));
  mark("match", found);
  const count = wanted ? `${found.length || "None"} on the map. ` : "";
  matches.replaceChildren(count, ...found.slice(0, MAX_MATCHES_LISTED).map(buttonFor));
  if (found.length === 1) choose(found[0]);
});

map.addEventListener("click", (event) => {
  const corner = map.getBoundingClientRect();
  const distance = (dot) =>
    Math.hypot(
      corner.left + map.clientLeft + dot.cx.baseVal.value - event.clientX,
      corner.top + map.clientTop + dot.cy.baseVal.value - event.clientY,
    );
  const isMatch = (dot) => dot.classList.contains("match");
  const near = dots.filter((dot) => distance(dot) <= REACH);
  near.sort((a, b) => isMatch(b) - isMatch(a) || distance(a) - distance(b));
  if (near.length) choose(near[0]);
});
