// Refreshes the page in place, filters it, and traces calls. The page reads in full without this.
const REFRESH_MILLIS = 3000;
const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function filter() {
  const words = (byId("filter")?.value ?? "").toLowerCase().split(/\s+/);
  for (const item of all("[data-words]")) {
    item.classList.toggle("unmatched", !words.every((word) => item.dataset.words.includes(word)));
  }
  for (const graph of all(".graph")) graph.hidden = !graph.querySelector("a:not(.unmatched)");
}

function trace(target) {
  all(".traced").forEach((item) => item.classList.remove("traced"));
  const node = target?.closest?.("[data-node]");
  if (!node) return;
  const [graph, index] = [node.closest("svg"), node.dataset.node];
  for (const call of all(`[data-from="${index}"], [data-to="${index}"]`, graph)) {
    const ends = all(`[data-node="${call.dataset.from}"], [data-node="${call.dataset.to}"]`, graph);
    [graph, call, ...ends].forEach((item) => item.classList.add("traced"));
  }
}

// Keeps the reader's place: the focus, and how far each wide part is scrolled.
function show(page) {
  const focused = document.activeElement.id;
  const scrolls = all(".scroll").map((part) => [part.id, part.scrollLeft]);
  page.getElementById("table")?.style.setProperty("contain-intrinsic-height", `auto ${byId("table").clientHeight}px`);
  document.querySelector("main").replaceWith(page.querySelector("main"));
  byId("clock").textContent = page.getElementById("clock").textContent;
  filter();
  for (const [id, left] of scrolls) if (left) byId(id)?.scrollTo(left, 0);
  if (focused) byId(focused)?.focus({ preventScroll: true });
  trace(document.querySelector("[data-node]:focus"));
}

async function refresh() {
  const isRead = () => !getSelection().isCollapsed || document.querySelector("[data-node]:hover, .strip:hover");
  if (byId("live").checked && !document.hidden && !isRead()) {
    try {
      const response = await fetch(location.pathname, { signal: AbortSignal.timeout(5 * REFRESH_MILLIS) });
      const text = await response.text();
      // A workload that is gone has a page that says so.
      if (!response.ok && response.status !== 404) throw new Error(text);
      show(new DOMParser().parseFromString(text, "text/html"));
      byId("outage").hidden = true;
    } catch (error) {
      byId("outage").textContent = `Not live: this is how it was at ${byId("clock").textContent}. ${error.message}`;
      byId("outage").hidden = false;
    }
  }
  setTimeout(refresh, REFRESH_MILLIS);
}

byId("filter")?.addEventListener("input", filter);
for (const kind of ["mouseover", "focusin"]) addEventListener(kind, (event) => trace(event.target));
addEventListener("keydown", (event) => {
  if (event.key !== "/" || !byId("filter") || event.target === byId("filter")) return;
  event.preventDefault();
  byId("filter").focus();
});
setTimeout(refresh, REFRESH_MILLIS);
