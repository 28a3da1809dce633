// Text reaches the page only through textContent, so that it is never taken for markup.
// Elements are updated in place, so that focus and a selection survive a poll.

export const byId = (id) => document.getElementById(id);

export const clone = (template) => byId(template).content.cloneNode(true);

export function create(tag, className = "") {
  return Object.assign(document.createElement(tag), { className });
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// showText hides an element that has nothing to say.
export function showText(element, text) {
  element.hidden = !text;
  setText(element, text);
}

// setProse shows as code what the text has between backticks.
export function setProse(element, text) {
  const parts = text.split(/`([^`]+)`/);
  sync(element, parts, (_, i) => i, (_, i) => create(i % 2 ? "code" : "span"), setText);
}

// setItems makes a list show the given {text, className} items.
export function setItems(list, items) {
  sync(list, items, (_, i) => i, () => create("li"), (element, { text, className = "" }) => {
    element.className = className;
    setText(element, text);
  });
}

const keys = new WeakMap();

// sync gives parent one child for each item. An item keeps its element for as long as it keeps its key.
export function sync(parent, items, keyOf, make, update) {
  const present = new Map([...parent.children].map((child) => [keys.get(child), child]));
  const elements = items.map((item, i) => {
    const element = present.get(keyOf(item, i)) ?? make(item, i);
    keys.set(element, keyOf(item, i));
    update(element, item);
    return element;
  });
  arrange(parent, elements);
}

export const hasFocus = (element) => element.contains(document.activeElement);

// handOverFocus is for an element that is about to go. The focus stays in its part of the page.
export function handOverFocus(element) {
  if (hasFocus(element)) element.parentElement.closest("[tabindex]").focus({ preventScroll: true });
}

// arrange makes the elements the children of parent. An element that is moved loses the focus, so
// the one that has it stays, and the others move around it.
export function arrange(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) {
    if (wanted.has(child)) continue;
    handOverFocus(child);
    child.remove();
  }
  let next = parent.firstElementChild;
  for (const element of elements) {
    if (element === next || hasFocus(element)) next = element.nextElementSibling;
    else parent.insertBefore(element, next);
  }
}
