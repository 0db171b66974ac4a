/** Return the WCAG 2 contrast ratio of every visible text and form value, from the computed styles. */
() => {
  const parseColor = (color) => {
    const [red, green, blue, alpha = 1] = color.match(/^rgba?\((.*)\)$/)[1].split(",").map(Number);
    return {channels: [red, green, blue], alpha};
  };
  const blend = (top, bottom, alpha) => top.map((value, index) => alpha * value + (1 - alpha) * bottom[index]);

  /** Composite `color` over the backgrounds of `element` and its ancestors. Null stands for no text. */
  const computePixel = (element, color) => {
    const ancestors = [];
    for (let node = element; node; node = node.parentElement) ancestors.unshift(getComputedStyle(node));
    const paint = ([style, ...descendants], backdrop) => {
      if (!style) return color ? blend(color.channels, backdrop, color.alpha) : backdrop;
      const {channels, alpha} = parseColor(style.backgroundColor);
      return blend(paint(descendants, blend(channels, backdrop, alpha)), backdrop, Number(style.opacity));
    };
    return paint(ancestors, [255, 255, 255]);
  };

  const computeLuminance = (channels) => {
    const [red, green, blue] = channels
      .map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };

  const getOwnText = (element) => {
    if (element.matches("select, input[type=number]")) return `value of #${element.id}`;
    const textNodes = [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE);
    return textNodes.map((node) => node.data).join("").trim();
  };

  const elements = [...document.body.querySelectorAll("*")];
  return elements.filter((element) => element.checkVisibility() && getOwnText(element)).map((element) => {
    const pixels = [computePixel(element, parseColor(getComputedStyle(element).color)), computePixel(element, null)];
    const luminances = pixels.map(computeLuminance);
    return [(Math.max(...luminances) + 0.05) / (Math.min(...luminances) + 0.05), getOwnText(element)];
  });
}
