// Tooltips, which the mouse, a finger and the keyboard can all reach.

const tip = document.getElementById("tip");
const hideTip = () => (tip.hidden = true);

function showTip(text, x, y) {
  tip.replaceChildren(...wrappable(text));
  tip.style.left = 0; // where it has the room to take its own width
  tip.hidden = false;
  tip.style.left = `${Math.max(Math.min(x, innerWidth - tip.offsetWidth - 8), 0)}px`;
  tip.style.top = `${Math.max(Math.min(y, innerHeight - tip.offsetHeight - 8), 0)}px`;
}

/** Shows `describe()` while the mouse is over the element, or it has the focus, which a tap gives. */
function withTip(element, describe) {
  element.tabIndex = -1;
  element.classList.add("tipped");
  element.setAttribute("aria-describedby", "tip");
  element.addEventListener("pointermove", (event) => showTip(describe(), event.clientX + 14, event.clientY + 16));
  element.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && hideTip());
  element.addEventListener("focus", () => {
    element.scrollIntoView({ block: "nearest" });
    const { left, bottom } = element.getBoundingClientRect();
    showTip(describe(), left, bottom + 6);
  });
  element.addEventListener("blur", hideTip);
  return element;
}

/** Lets a click or Enter on a mark in a plot call `act`. */
function asButton(mark, act) {
  mark.onclick = act;
  mark.onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), act());
  mark.setAttribute("role", "button");
  return mark;
}

const STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };

/** Makes the marks in `box` one stop for Tab. The arrow keys move among them. */
function asOneStop(box) {
  const marks = [...box.querySelectorAll(".tipped")];
  if (marks.length) marks[0].tabIndex = 0;
  box.onkeydown = (event) => {
    if (!(event.key in STEPS) || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return; // those are the browser's
    event.preventDefault();
    const next = Math.min(Math.max(marks.indexOf(event.target) + STEPS[event.key], 0), marks.length - 1);
    marks.forEach((mark, at) => (mark.tabIndex = at === next ? 0 : -1));
    marks[next].focus();
  };
  return box;
}

addEventListener("keydown", (event) => event.key === "Escape" && hideTip());
addEventListener("wheel", hideTip);
addEventListener("touchmove", hideTip);
