// Text reaches the page only through textContent, so that it is never taken for markup.

export const clone = (template) => document.getElementById(template).content.cloneNode(true);

// Unchanged text is left alone, so that a selection survives a poll.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// setItems makes a list show the given {text, className} items.
export function setItems(list, items) {
  while (list.children.length > items.length) list.lastChild.remove();
  items.forEach(({ text, className = "" }, i) => {
    const item = list.children[i] ?? list.appendChild(document.createElement("li"));
    item.className = className;
    setText(item, text);
  });
}

// arrange makes the elements the children of parent, and moves only those that are out of place.
export function arrange(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) {
    if (!wanted.has(child)) child.remove();
  }
  let next = parent.firstElementChild;
  for (const element of elements) {
    if (element === next) next = next.nextElementSibling;
    else parent.insertBefore(element, next);
  }
}
