// A grid of buttons is one stop for Tab, and the arrow keys move within it.

const buttonsOf = (grid) => [...grid.querySelectorAll("button")];

export function useArrowKeys(grid) {
  grid.addEventListener("focusin", ({ target }) => {
    for (const button of grid.querySelectorAll('[tabindex="0"]')) button.tabIndex = -1;
    target.tabIndex = 0;
  });
  grid.addEventListener("keydown", (event) => {
    const move = moves.get(event.key);
    if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const buttons = buttonsOf(grid);
    move(buttons, buttons.indexOf(event.target))?.focus();
  });
}

// keepTabStop is called after the grid has changed, since the button that was the stop may have gone.
export function keepTabStop(grid) {
  if (!grid.querySelector('[tabindex="0"]')) grid.querySelector("button")?.setAttribute("tabindex", "0");
}

const moves = new Map([
  ["ArrowLeft", (buttons, i) => buttons[i - 1]],
  ["ArrowRight", (buttons, i) => buttons[i + 1]],
  ["ArrowUp", (buttons, i) => nextInColumn(buttons[i], buttons.slice(0, i).reverse())],
  ["ArrowDown", (buttons, i) => nextInColumn(buttons[i], buttons.slice(i + 1))],
  ["Home", (buttons) => buttons[0]],
  ["End", (buttons) => buttons.at(-1)],
]);

// Columns go by the layout, since tiles wrap to the width of the screen.
function nextInColumn(from, candidates) {
  const { left } = from.getBoundingClientRect();
  return candidates.find((button) => Math.abs(button.getBoundingClientRect().left - left) < 2);
}
