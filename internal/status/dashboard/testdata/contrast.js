// Returns each visible text of the page, with its contrast ratio as WCAG 2 defines it.
(() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

  // The canvas blends the layers, the lowest first, whatever notation their colours have.
  function luminance(layers) {
    for (const [colour, opacity] of [["white", 1], ...layers]) {
      Object.assign(canvas, { fillStyle: colour, globalAlpha: opacity }).fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v / 255).map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  }

  function measure(element, text, style) {
    const ancestors = [];
    for (let e = element; e; e = e.parentElement) ancestors.unshift(getComputedStyle(e));
    let opacity = 1;
    const behind = ancestors.map((s) => [s.backgroundColor, (opacity *= s.opacity)]);
    const disc = element.closest(".site")?.querySelector("circle");
    if (disc) behind.push([getComputedStyle(disc).fill, opacity]);
    const ink = [element instanceof SVGElement ? style.fill : style.color, opacity];
    const [dark, light] = [luminance(behind), luminance([...behind, ink])].sort((a, b) => a - b);
    return { text: `<${element.localName} class="${element.classList}"> ${text}`, ratio: (light + 0.05) / (dark + 0.05) };
  }

  const ownText = (element) => [...element.childNodes].filter((node) => node instanceof Text).map((node) => node.data).join("").trim();
  return [...document.body.querySelectorAll("*")].filter((element) => element.checkVisibility()).flatMap((element) => [
    ...(ownText(element) ? [measure(element, ownText(element), getComputedStyle(element))] : []),
    ...(element.placeholder ? [measure(element, element.placeholder, getComputedStyle(element, "::placeholder"))] : []),
  ]);
})()
