// Building elements. A string only ever becomes a text node, so users' text cannot become markup.

export function el(tag, attributes, ...children) {
  return fill(dress(document.createElement(tag), attributes), ...children);
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fill(dress(node, attributes), ...children);
}

/** Replace a node's children. Lists are flattened, and false or missing children left out. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter((child) => child !== false && child != null));
  return node;
}

/** `onclick` and the like take a listener, and `vars` takes CSS custom properties. */
function dress(node, { vars = {}, ...attributes }) {
  for (const [name, value] of Object.entries(vars)) node.style.setProperty(`--${name}`, value);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return node;
}

export function button(label, onclick, attributes = {}) {
  return el("button", { type: "button", onclick, ...attributes }, label);
}

/** A form that runs `action` on its fields, once at a time, and shows what that throws. */
export function form(attributes, action, ...children) {
  const complaint = el("p", { class: "error", role: "alert" });
  const node = el("form", { ...attributes, onsubmit }, ...children, complaint);
  async function onsubmit(event) {
    event.preventDefault();
    if (node.ariaBusy) return;
    complaint.textContent = "";
    node.ariaBusy = "true";
    try {
      await action(node.elements);
    } catch (error) {
      complaint.textContent = error.message;
    }
    node.ariaBusy = null;
  }
  return node;
}

export function section(heading, ...children) {
  return el("section", {}, el("h3", {}, heading), ...children);
}

/** Figures under their names. Those without a value are left out. */
export function figures(named) {
  const known = Object.entries(named).filter(([, value]) => value);
  const pair = ([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value));
  return el("dl", { class: "figures" }, known.map(pair));
}
