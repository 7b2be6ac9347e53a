// Keeps a page current. Only what has changed is touched, so clicks, selections and focus survive.
const main = document.querySelector("main");
const servedOpen = new WeakMap([...main.querySelectorAll("details")].map((each) => [each, each.open]));
let isPressed = false;

addEventListener("pointerdown", () => (isPressed = true));
for (const ending of ["pointerup", "pointercancel", "blur"]) addEventListener(ending, () => (isPressed = false));

// A control never turns into one that does something else.
const identity = (node) => [node.nodeName, ...["id", "href", "action"].map((name) => node.getAttribute?.(name))].join();
const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !isSelected(old)) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" && (servedOpen.get(old) ?? fresh.open) === fresh.open) continue; // the reader's choice
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
  if (old.nodeName === "DETAILS") servedOpen.set(old, fresh.open);
  const unmatched = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const at = unmatched.findIndex((each) => identity(each) === identity(child));
    // Text that is new here must not pass for a later piece, or the controls between would go.
    if (at < 0 || (at > 0 && child.nodeType !== Node.ELEMENT_NODE)) {
      old.insertBefore(child, unmatched[0] ?? null);
      continue;
    }
    unmatched.splice(0, at).forEach((gone) => gone.remove());
    update(unmatched.shift(), child);
  }
  unmatched.forEach((gone) => gone.remove());
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10_000) });
    if (response.redirected) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!isPressed) update(main, page.querySelector("main"));
    document.getElementById("stale").hidden = true;
  } catch {
    document.getElementById("stale").hidden = false;
  }
  schedule();
}

function schedule() {
  if (main.dataset.refresh) setTimeout(refresh, 1000 * main.dataset.refresh);
}

schedule();
